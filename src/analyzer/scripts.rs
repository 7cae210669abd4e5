//! The Lua scripts of one analyzer, each put together from the shared part, the kind's part and its own.

use super::backend::{AnalyzerBackend, STAMP_SHIFT};
use crate::redis::Script;

pub struct Scripts {
    pub open: Script,
    pub adopt: Script,
    pub write: Script,
    pub sweep: Script,
    pub state: Script,
    pub reset: Script,
    pub distrust: Script,
}

impl Scripts {
    pub fn new(kind: &dyn AnalyzerBackend) -> Scripts {
        // With a shebang, a script is refused before it starts when memory is full, unless its flags say otherwise.
        let script = |flags: &str, body: &str| {
            let (shared, own) = (include_str!("lua/shared.lua"), kind.lua());
            let writable = if flags.contains("no-writes") { "" } else { include_str!("lua/writable.lua") };
            let source = format!(
                "#!lua {flags}\nlocal STAMP_SHIFT, TYPES, create, apply, trim = {STAMP_SHIFT}\n{shared}\n{writable}\n{own}\n{body}"
            );
            Script::new(source)
        };
        Scripts {
            open: script("flags=allow-oom", include_str!("lua/open.lua")),
            adopt: script("flags=allow-oom", include_str!("lua/adopt.lua")),
            write: script("", include_str!("lua/write.lua")),
            sweep: script("flags=allow-oom", include_str!("lua/sweep.lua")),
            state: script("flags=no-writes", include_str!("lua/state.lua")),
            distrust: script("flags=allow-oom", include_str!("lua/distrust.lua")),
            reset: script("flags=allow-oom", include_str!("lua/reset.lua")),
        }
    }
}
