//! Whether a Redis server can keep the promises, judged by what its INFO says.

use redis::InfoDict;

const OLDEST_MAJOR_VERSION: u32 = 7;

/// The error is a clause about the server, with the way out.
pub fn judge(info: &InfoDict) -> Result<(), String> {
    let field = |name: &str| {
        info.get::<String>(name).filter(|value| !value.is_empty()).ok_or_else(|| {
            format!(
                "leaves {name} out of its INFO, so counts could be low in silence; use a server that reports it, \
                 as Redis and Valkey do"
            )
        })
    };
    let version = field("redis_version")?;
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(OLDEST_MAJOR_VERSION) {
        return Err(format!("is version {version}; upgrade it to {OLDEST_MAJOR_VERSION}.0 or later"));
    }
    // The scripts tell a failover by the one, and an eviction by the other.
    field("run_id")?;
    field("evicted_keys")?;
    if info.get::<u64>("maxmemory") == Some(0) {
        return Ok(());
    }
    match field("maxmemory_policy")?.as_str() {
        "noeviction" => Ok(()),
        policy => Err(format!("evicts keys ({policy}), which would lower counts; set maxmemory-policy to noeviction")),
    }
}

/// Valkey gives as `redis_version` the last Redis that it is compatible with.
pub fn version(info: &InfoDict) -> String {
    let valkey = info.get::<String>("valkey_version").map(|version| format!("{version} of Valkey"));
    valkey.or_else(|| info.get("redis_version")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: &str = "redis_version:7.0.15\nrun_id:a\nevicted_keys:0\nmaxmemory:9\nmaxmemory_policy:noeviction";

    fn with(changes: &[(&str, &str)]) -> Result<(), String> {
        judge(&InfoDict::new(&changes.iter().fold(SOUND.to_owned(), |text, (from, to)| text.replace(from, to))))
    }

    #[test]
    fn a_server_passes_only_if_it_says_that_it_cannot_evict() {
        let evicts = ("noeviction", "allkeys-lru");
        assert_eq!(with(&[]), Ok(()));
        assert_eq!(with(&[evicts, ("maxmemory:9", "maxmemory:0")]), Ok(()));
        assert!(with(&[evicts, ("maxmemory:9", "")]).unwrap_err().starts_with("evicts keys"));
        assert!(with(&[("7.0", "6.2")]).unwrap_err().starts_with("is version 6.2.15"));
        for name in ["redis_version", "run_id", "evicted_keys", "maxmemory_policy"] {
            assert!(with(&[(name, "other")]).unwrap_err().starts_with(&format!("leaves {name} out")));
        }
    }
}
