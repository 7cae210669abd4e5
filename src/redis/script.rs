//! A Lua script, and calls to it.

use redis::Cmd;

/// Unlike the crate's own, a call to this is one buffer, not an allocation for each of its many thousand arguments.
pub struct Script {
    pub source: String,
    hash: String,
}

impl Script {
    pub fn new(source: String) -> Script {
        Script { hash: redis::Script::new(&source).get_hash().to_owned(), source }
    }

    pub fn call(&self, keys: &[String]) -> Cmd {
        let mut call = redis::cmd("EVALSHA");
        call.arg(&self.hash).arg(keys.len()).arg(keys);
        call
    }
}
