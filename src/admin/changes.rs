//! `POST /purge` and `POST /filters/NAME`: changes that the whole fleet confirms.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::input::{Input, bad_input, too_large};
use crate::policy::ProblemCode;
use crate::protocol::Confirmation;
use crate::purge::{Change, PurgeRequest};
use crate::service::{Pipeline, Problem};

type Answer = Result<(StatusCode, Json<Confirmation>), Problem>;

pub async fn purge(
    State(pipeline): State<Arc<Pipeline>>,
    Input(request): Input<PurgeRequest>,
) -> Answer {
    let refuse = if request.items() > PurgeRequest::MAX_ITEMS { too_large } else { bad_input };
    apply(&pipeline, request.changes(&pipeline.settings.routes).map_err(refuse)?).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Additions {
    add: Vec<Box<RawValue>>,
}

pub async fn add_ids(
    State(pipeline): State<Arc<Pipeline>>,
    Path(name): Path<String>,
    Input(Additions { add }): Input<Additions>,
) -> Answer {
    let filter = pipeline.filter(&name).ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            ProblemCode::NoFilter,
            "There is no filter of this name.",
        )
    })?;
    match add.len() {
        0 => return Err(bad_input("add: there is nothing to add")),
        1..=PurgeRequest::MAX_ITEMS => {}
        _ => {
            return Err(too_large(format!(
                "One call takes at most {} ids.",
                PurgeRequest::MAX_ITEMS
            )));
        }
    }
    let changes = add.iter().enumerate().map(|(index, id)| {
        filter
            .id_in_json(id)
            .map(Change::Purge)
            .map_err(|hint| bad_input(format!("add[{index}]: {hint}")))
    });
    apply(&pipeline, changes.collect::<Result<_, _>>()?).await
}

async fn apply(pipeline: &Pipeline, changes: Vec<Change>) -> Answer {
    let confirmation = pipeline.cache.purge(changes).await;
    Ok((
        if confirmation.complete { StatusCode::OK } else { StatusCode::ACCEPTED },
        Json(confirmation),
    ))
}
