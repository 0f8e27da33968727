//! Compiles and runs the Rust blocks of the README and the manual, as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*

        #[cfg(test)]
        const PAGES: &[&str] = &[$($path),*];
    };
}

pages! {
    readme: "README.md",
    custom_stores: "docs/custom-stores.md",
    connecting: "docs/connecting.md",
    etcd: "docs/etcd.md",
    getting_started: "docs/getting-started.md",
    guards: "docs/guards.md",
    attribute: "docs/macro.md",
    kubernetes: "docs/kubernetes.md",
    migrating: "docs/migrating.md",
    mongodb: "docs/mongodb.md",
    object_storage: "docs/object-storage.md",
    once: "docs/once.md",
    primitives: "docs/primitives.md",
    redis: "docs/redis.md",
    sql: "docs/sql.md",
    testing: "docs/testing.md",
    transactions: "docs/transactions.md",
    zookeeper: "docs/zookeeper.md",
}

#[test]
fn every_page_with_rust_in_it_is_listed() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        let entry = entry.unwrap();
        let page = format!("docs/{}", entry.file_name().display());
        let has_rust = entry.path().is_file()
            && std::fs::read_to_string(entry.path())
                .unwrap()
                .contains("```rust");
        assert!(!has_rust || PAGES.contains(&&*page), "add {page}");
    }
}
