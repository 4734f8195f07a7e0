//! What all of AWS's APIs have in common: fields, pages, ARNs and errors. It knows no service.

use serde_json::Value;

/// An error as AWS reports it.
#[derive(Clone, Debug)]
pub(crate) struct AwsError {
    pub code: &'static str,
    pub message: String,
}

/// A response's body.
pub(crate) type Reply = Result<String, AwsError>;

pub(crate) fn refuse<T>(code: &'static str, message: impl Into<String>) -> Result<T, AwsError> {
    Err(AwsError { code, message: message.into() })
}

pub(crate) fn reply(mut body: Value) -> Reply {
    drop_nulls(&mut body);
    Ok(body.to_string())
}

/// AWS leaves an absent field out.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub(crate) fn text<'a>(input: &'a Value, field: &str) -> &'a str {
    input[field].as_str().unwrap_or_default()
}

pub(crate) fn items<'a>(input: &'a Value, field: &str) -> &'a [Value] {
    input[field].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn texts<'a>(input: &'a Value, field: &str) -> Vec<&'a str> {
    items(input, field).iter().filter_map(Value::as_str).collect()
}

/// The items after the key `token`, at most `size`, and the next token. `all` is sorted by key.
pub(crate) fn page<'a, T>(
    all: impl IntoIterator<Item = (&'a String, T)>,
    token: &str,
    size: usize,
) -> (Vec<T>, Option<&'a String>) {
    let mut rest = all.into_iter().skip_while(|(key, _)| key.as_str() <= token);
    let (keys, page): (Vec<_>, Vec<_>) = rest.by_ref().take(size).unzip();
    (page, rest.next().and(keys.last().copied()))
}

pub(crate) fn unknown(operation: &str) -> Reply {
    refuse("UnknownOperationException", format!("The simulator does not have {operation}"))
}

pub(crate) fn last_segment(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}
