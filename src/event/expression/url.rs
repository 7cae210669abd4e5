//! The parts of a URL as it was written. Logs hold bare paths, which a URL parser would refuse or rewrite.

use crate::schema::lanes::has_any_of;

#[inline(always)]
fn without_query(url: &str) -> &str {
    if !has_any_of(url.as_bytes(), *b"?#") {
        return url;
    }
    &url[..memchr::arch::all::memchr::Two::new(b'?', b'#').find(url.as_bytes()).unwrap_or(url.len())]
}

/// Returns the authority, if there is a scheme before it, and the path.
#[inline]
fn split(url: &str) -> (Option<&str>, &str) {
    let url = without_query(url);
    let scheme = url.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    let Some(rest) = url[scheme..].strip_prefix("://") else { return (None, url) };
    rest.find('/').map_or((Some(rest), "/"), |slash| (Some(&rest[..slash]), &rest[slash..]))
}

pub fn host(url: &str) -> Option<&str> {
    let with_port = split(url).0?.rsplit('@').next()?;
    let port = with_port.rfind(':').filter(|colon| !with_port[*colon..].contains(']'));
    Some(&with_port[..port.unwrap_or(with_port.len())]).filter(|host| !host.is_empty())
}

#[inline]
pub fn path(url: &str) -> &str {
    if url.starts_with('/') { without_query(url) } else { split(url).1 }
}

/// Returns the first value under `name`, decoded.
pub fn parameter(url: &str, name: &str) -> Option<String> {
    let (_, query) = url.split('#').next()?.split_once('?')?;
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
