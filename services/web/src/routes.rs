//! What the server answers.

use actix::Addr;
use actix_web::error::{ErrorNotFound, ErrorServiceUnavailable};
use actix_web::web::{self, Data, Json, Path, ServiceConfig};
use actix_web::{HttpResponse, Responder, Result};
use serde::Deserialize;
use serde_json::json;
use softib_observer::Observer;

use crate::Token;
use crate::feed::{Feed, Subscription};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's path, type and content, in which `{token}` stands for the token.
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("../page/page.css")),
    ("/page.js", SCRIPT, include_str!("../page/page.js")),
    ("/diagram.js", SCRIPT, include_str!("../page/diagram.js")),
];

pub(crate) fn add(config: &mut ServiceConfig) {
    for (path, kind, content) in FILES {
        let file = move |token: Data<Token>| async move {
            HttpResponse::Ok()
                .content_type(kind)
                .body(content.replace("{token}", &token.to_string()))
        };
        config.route(path, web::get().to(file));
    }
    config
        .route("/topology", web::get().to(topology))
        .route("/events", web::get().to(events))
        .route("/metrics", web::get().to(metrics))
        .route("/links/{link}/{action}", web::post().to(change_link));
}

async fn topology(observer: Data<Observer>) -> impl Responder {
    Json(json!({ "nodes": observer.nodes(), "links": observer.links() }))
}

async fn events(feed: Data<Addr<Feed>>) -> HttpResponse {
    HttpResponse::Ok().content_type("text/event-stream").body(Subscription::to(&feed))
}

async fn metrics(observer: Data<Observer>) -> Result<HttpResponse> {
    let metrics = web::block(move || observer.metrics()).await?.map_err(ErrorServiceUnavailable)?;
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(metrics))
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Action {
    Cut,
    Restore,
}

async fn change_link(observer: Data<Observer>, path: Path<(u32, Action)>) -> Result<HttpResponse> {
    let (link, action) = path.into_inner();
    if observer.set_cut(link, action == Action::Cut) {
        Ok(HttpResponse::NoContent().finish())
    } else {
        Err(ErrorNotFound(format!("there is no link {link}\n")))
    }
}
