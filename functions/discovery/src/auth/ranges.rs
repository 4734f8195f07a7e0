//! The addresses that requests may come from.

use std::net::IpAddr;

use http::Request;
use ipnet::IpNet;
use shared::settings::Variable;
use shared::{SettingError, Variables};

use super::denial::Denial;

/// The address at the other end of a request's connection. The server sets it as a request
/// extension, because the caller could forge a header.
#[derive(Clone, Copy, Debug)]
pub struct Caller(pub IpAddr);

/// The allowed address ranges. If there are none, every caller is admitted.
pub(crate) struct Ranges(Vec<IpNet>);

impl Ranges {
    pub fn read(variables: &Variables) -> Result<Self, SettingError> {
        let ranges = variables.list(Variable::AllowedCidrs).into_iter().map(|text| {
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
                let rest =
                    format!("has {text:?}: use ranges such as 203.0.113.0/24 or 2001:db8::/32");
                Variable::AllowedCidrs.error(rest)
            })
        });
        ranges.collect::<Result<_, _>>().map(Self)
    }

    pub fn check(&self, request: &Request<()>) -> Result<(), Denial> {
        // A socket that takes both families shows an IPv4 caller as `::ffff:a.b.c.d`.
        let caller = request.extensions().get::<Caller>().map(|it| it.0.to_canonical());
        if self.0.is_empty() || caller.is_some_and(|it| self.0.iter().any(|net| net.contains(&it)))
        {
            return Ok(());
        }
        Err(Denial::OutOfRange(caller.map_or("unknown".to_owned(), |it| it.to_string())))
    }
}
