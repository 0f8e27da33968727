//! A Kubernetes API server on an etcd of its own, with RBAC on.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use super::ensemble::{Ensemble, Setup};
use super::etcd::Etcd;
use crate::certs::Certs;
use crate::process::{Server, find_program, free_port};

/// The namespace that [`Kubernetes::url`] names.
pub const NAMESPACE: &str = "locks";

/// The user who may do anything.
pub const ADMIN: &str = "admin";

/// The user who has the Role in dlock's manual, in [`NAMESPACE`]. It also has a client certificate.
pub const USER: &str = "dlock";

/// Users who may do nothing until they are [allowed](Kubernetes::allow) to.
pub const GUESTS: [&str; 4] = ["g0", "g1", "g2", "g3"];

const MANUAL: &str = include_str!("../../../docs/kubernetes.md");

/// A running API server.
#[derive(Debug)]
pub struct Kubernetes {
    /// The process, to kill, restart, freeze or thaw.
    pub server: Server,
    /// Its loopback port.
    pub port: u16,
    /// Where it keeps its data.
    pub etcd: Etcd,
    /// Its certificate, and the one that logs in as [`USER`].
    pub certs: Certs,
    admin: PathBuf,
}

impl Kubernetes {
    /// Starts it on an etcd with this `setup`, and waits until [`USER`] can lock.
    pub fn start(setup: Setup<'_>) -> Self {
        let (etcd, certs) = (Etcd::start(setup), Certs::generate());
        let (server, port) = (Server::new("kube-apiserver"), free_port());
        let mut tokens = format!("token-of-{ADMIN},{ADMIN},{ADMIN},system:masters\n");
        for user in GUESTS.into_iter().chain([USER]) {
            tokens += &format!("token-of-{user},{user},{user}\n");
        }
        let members = etcd.members().iter();
        let members = Vec::from_iter(members.map(|it| format!("http://127.0.0.1:{}", it.port)));
        let file = |flag: &str, path: &Path| format!("--{flag}={}", path.display());

        let mut command = server.command(find_program("kube-apiserver"));
        command.args([
            format!("--etcd-servers={}", members.join(",")),
            format!("--secure-port={port}"),
            file("tls-cert-file", &certs.server_cert),
            file("tls-private-key-file", &certs.server_key),
            file("client-ca-file", &certs.ca),
            file("token-auth-file", &server.write("tokens.csv", tokens)),
            file("service-account-key-file", &certs.server_cert),
            file("service-account-signing-key-file", &certs.server_key),
        ]);
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--profiling=false",
        ]);
        server.start(command);

        let mut cluster = Self {
            server,
            port,
            etcd,
            certs,
            admin: PathBuf::new(),
        };
        cluster.admin = cluster.kubeconfig(ADMIN);
        cluster.wait_until_ready();
        cluster.kubectl(&["create", "namespace", NAMESPACE]);
        let (_, role) = MANUAL.split_once("```yaml\n").expect("the manual's Role");
        let (role, _) = role.split_once("```").expect("the end of the Role");
        cluster.create(role);
        cluster.bind(USER, "dlock");
        cluster
    }

    /// Waits until it serves, as after a restart.
    pub fn wait_until_ready(&self) {
        self.server.wait_for_port(self.port);
        let ask = || self.try_kubectl(&["get", "--raw=/readyz"], "");
        self.server.wait_until(|| ask().status.success());
    }

    /// dlock's URL, for [`USER`]. More parameters follow an `&`.
    pub fn url(&self) -> String {
        self.url_at(USER, self.port)
    }

    /// dlock's URL for any user, and any port, such as a proxy's.
    pub fn url_at(&self, user: &str, port: u16) -> String {
        let kubeconfig = self.kubeconfig_at(user, port);
        format!(
            "kubernetes://{NAMESPACE}?kubeconfig={}",
            kubeconfig.display()
        )
    }

    /// A kubeconfig file that logs in as `user` with a token, and whose namespace is [`NAMESPACE`].
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.kubeconfig_at(user, self.port)
    }

    fn kubeconfig_at(&self, user: &str, port: u16) -> PathBuf {
        let authority = self.certs.ca.display();
        let text = kubeconfig(
            &format!("server: 'https://127.0.0.1:{port}', certificate-authority: '{authority}'"),
            &format!("token: token-of-{user}"),
        );
        // A new file each time, since a client may be reading the last.
        let name = format!("kubeconfig-{user}-{}", fastrand::u64(..));
        self.server.write(&name, text)
    }

    /// Lets one of the [`GUESTS`] use these verbs on the Leases of [`NAMESPACE`].
    pub fn allow(&self, guest: &str, verbs: &[&str]) {
        let verbs = format!("--verb={}", verbs.join(","));
        self.kubectl(&["create", "role", guest, &verbs, "--resource=leases"]);
        self.bind(guest, guest);
    }

    fn bind(&self, user: &str, role: &str) {
        let (role_flag, user_flag) = (format!("--role={role}"), format!("--user={user}"));
        self.kubectl(&["create", "rolebinding", user, &role_flag, &user_flag]);
        // The server learns of its own Roles by a watch.
        let list = ["auth", "can-i", "--list", "--as", user];
        self.server
            .wait_until(|| self.kubectl(&list).contains("leases"));
    }

    /// Creates the objects in a YAML or JSON text.
    pub fn create(&self, objects: &str) {
        let arguments = ["create", "--validate=false", "--filename=-"];
        output_of(self.try_kubectl(&arguments, objects));
    }

    /// Runs `kubectl` as [`ADMIN`] in [`NAMESPACE`]. It must succeed. Returns its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        output_of(self.try_kubectl(arguments, ""))
    }

    /// The names of the Leases in [`NAMESPACE`].
    pub fn leases(&self) -> Vec<String> {
        let names = self.kubectl(&[
            "get",
            "leases",
            "--output=jsonpath={.items[*].metadata.name}",
        ]);
        names.split_whitespace().map(Into::into).collect()
    }

    fn try_kubectl(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.server.command(find_program("kubectl"));
        command
            .env("KUBECONFIG", &self.admin)
            .env("HOME", self.server.dir());
        command.args(arguments);
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("run kubectl");
        let stdin = child.stdin.as_mut().expect("piped");
        stdin.write_all(input.as_bytes()).expect("write to kubectl");
        child.wait_with_output().expect("wait for kubectl")
    }
}

/// The text of a kubeconfig, from the fields of its one cluster and its one user.
pub fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
         clusters: [{{name: test, cluster: {{{cluster}}}}}]\n\
         users: [{{name: test, user: {{{user}}}}}]\n\
         contexts: [{{name: test, context: {{cluster: test, user: test, namespace: {NAMESPACE}}}}}]\n"
    )
}

#[track_caller]
fn output_of(output: Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "kubectl failed: {errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
