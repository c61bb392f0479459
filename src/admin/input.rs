//! JSON bodies, refused as problems.

use std::time::Duration;

use axum::extract::{FromRequest, Request};
use http::StatusCode;
use serde::de::DeserializeOwned;

use crate::policy::ProblemCode;
use crate::service::Problem;

const MAX_BODY: usize = 1 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct Input<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body =
            tokio::time::timeout(TIME_LIMIT, axum::body::to_bytes(request.into_body(), MAX_BODY))
                .await;
        let body = body
            .map_err(|_| crate::origin::OriginError::UploadTooSlow)?
            .map_err(|_| too_large("The body is over 1 MiB."))?;
        // serde would also read a list, by position.
        if !body.trim_ascii_start().starts_with(b"{") {
            return Err(bad_input("The body must be a JSON object."));
        }
        let mut json = serde_json::Deserializer::from_slice(&body);
        let value = serde_path_to_error::deserialize(&mut json).map_err(bad_input)?;
        json.end().map_err(bad_input)?;
        Ok(Self(value))
    }
}

pub fn bad_input(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, ProblemCode::BadInput, detail.to_string())
}

pub fn too_large(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, ProblemCode::TooLarge, detail.to_string())
}
