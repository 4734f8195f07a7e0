//! Labels as JSON text, so that labels which many targets share are escaped only once.

use super::labels::TargetLabels;

/// The members of a JSON object, each with a comma after it.
#[derive(Default)]
pub(super) struct Members(Vec<u8>);

impl Members {
    pub fn add(&mut self, name: &str, value: &str) {
        write_member(&mut self.0, name, value);
    }

    pub fn add_all(&mut self, labels: &TargetLabels) {
        for (name, value) in labels {
            self.add(name, value);
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Appends `"name":"value",`.
pub(super) fn write_member(json: &mut Vec<u8>, name: &str, value: &str) {
    write_string(json, name, b':');
    write_string(json, value, b',');
}

/// The same, for one of our own names, which need no escapes.
pub(super) fn write_own_member(json: &mut Vec<u8>, name: &'static str, value: &str) {
    json.push(b'"');
    json.extend_from_slice(name.as_bytes());
    json.extend_from_slice(b"\":");
    write_string(json, value, b',');
}

fn write_string(json: &mut Vec<u8>, text: &str, separator: u8) {
    serde_json::to_writer(&mut *json, text).expect("writing to a Vec cannot fail");
    json.push(separator);
}

/// Ends a list or an object, whose last item may have a comma after it.
pub(super) fn close(json: &mut Vec<u8>, bracket: u8) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}
