//! Turns an error and its causes into one line, for status and logs.

use std::error::Error;

pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    let mut next = Some(error);
    while let Some(error) = next {
        let boxed = || error.downcast_ref::<Box<kube::Error>>().map(Box::as_ref);
        let (text, cause) = match error.downcast_ref::<kube::Error>().or_else(boxed) {
            // The server's own sentence says it all; kube appends a debug dump to it.
            Some(kube::Error::Api(status)) => (status.message.clone(), None),
            _ => (error.to_string(), error.source()),
        };
        // Many libraries repeat the cause in their own message.
        if !line.contains(&text) {
            line = if line.is_empty() { text } else { format!("{line}: {text}") };
        }
        next = cause;
    }
    line
}
