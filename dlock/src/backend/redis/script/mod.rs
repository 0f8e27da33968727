//! The Lua script that performs steps. `request.lua` describes its arguments and its reply.

mod call;
pub(super) mod record;
mod reply;

use once_cell::sync::Lazy;

pub(super) use self::call::{Call, KeyAccess, MarkerCheck, ServerHints};
pub(super) use self::reply::{Marker, Observed};
use super::config::Layout;

struct Script {
    source: &'static str,
    hash: Lazy<String>,
}

macro_rules! script {
    ($($file:literal),+) => {{
        const SOURCE: &str = concat!($(include_str!($file)),+);
        Script {
            source: SOURCE,
            hash: Lazy::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string()),
        }
    }};
}

static STRING: Script = script!(
    "lone.lua",
    "request.lua",
    "marker.lua",
    "fences.lua",
    "uncontended.lua",
    "epoch.lua",
    "layout_string.lua",
    "holds.lua",
    "queue.lua",
    "actions.lua"
);
static REDISSON: Script = script!(
    "request.lua",
    "marker.lua",
    "epoch.lua",
    "layout_redisson.lua",
    "holds.lua",
    "queue.lua",
    "actions.lua"
);

impl Script {
    fn of(layout: Layout) -> &'static Self {
        match layout {
            Layout::String => &STRING,
            Layout::Redisson => &REDISSON,
        }
    }
}
