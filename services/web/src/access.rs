//! Who may use the page. Every user of the machine can reach loopback, and so can any web site that
//! is open in a browser here.

use std::{fmt, io};

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorForbidden;
use actix_web::http::header::{AUTHORIZATION, HOST, ORIGIN};
use actix_web::middleware::Next;
use actix_web::web::Data;

/// The secret that every request must show.
pub struct Token(String);

impl Token {
    pub fn generate() -> io::Result<Self> {
        let mut bytes = [0; 16];
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
        Ok(Self(format!("{:032x}", u128::from_ne_bytes(bytes))))
    }

    /// Takes the same time wherever the first difference is.
    fn matches(&self, shown: &str) -> bool {
        let difference =
            self.0.bytes().zip(shown.bytes()).fold(0, |all, (one, other)| all | (one ^ other));
        shown.len() == self.0.len() && std::hint::black_box(difference) == 0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) async fn check(
    token: Data<Token>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    admit(&token, &request).map_err(ErrorForbidden)?;
    next.call(request).await
}

fn admit(token: &Token, request: &ServiceRequest) -> Result<(), &'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    // Any port will do, so that the page can be reached through a tunnel.
    let host = header(HOST).unwrap_or_default();
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |it| it.0);
    if !["127.0.0.1", "localhost", "[::1]"].contains(&name) {
        return Err("the page answers only under the name localhost or 127.0.0.1\n");
    }
    if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return Err("the request comes from another site\n");
    }
    let in_query = request.query_string().split('&').find_map(|pair| pair.strip_prefix("token="));
    let shown = in_query.or_else(|| header(AUTHORIZATION)?.strip_prefix("Bearer "));
    if !shown.is_some_and(|shown| token.matches(shown)) {
        return Err("open the whole address that softib printed, with its token\n");
    }
    Ok(())
}
