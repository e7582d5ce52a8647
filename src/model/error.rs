//! The one error type: what went wrong, whether trying again helps, and the way out.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The same attempt may work later: a dropped connection, a deadlock, throttling.
    Transient,
    /// Somebody must change something first.
    Permanent,
    /// Another claim owns the table now, or the run was cancelled. Nothing was changed.
    Superseded,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub remedy: Option<String>,
    /// A unique key or an existing object refused the write, which callers that race expect.
    pub conflict: bool,
    /// The server is there, but asks for time: it is waking, moving or overloaded.
    pub resting: bool,
}

impl Error {
    fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy: None, conflict: false, resting: false }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(Kind::Transient, message)
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(Kind::Permanent, message)
    }

    pub fn superseded(message: impl Into<String>) -> Self {
        Self::new(Kind::Superseded, message)
    }

    /// What a worker learns when it fails a fence.
    pub fn taken_over() -> Self {
        Self::superseded("another worker has taken the table over, or the run was cancelled")
    }

    /// Adds the way out, as a whole sentence.
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    pub fn as_conflict(&self) -> Self {
        Self { conflict: true, ..self.clone() }
    }

    /// Says where it happened: `column Price: ...`.
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub fn is_transient(&self) -> bool {
        self.kind == Kind::Transient
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}. {remedy}", self.message.trim_end_matches('.')),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::permanent(format!("a batch of rows is malformed: {error}"))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::permanent(format!("an internal task ended early: {error}"))
            .remedy("This is a fault in Lakelift; please report it.")
    }
}

/// The known word that `typed` most likely meant.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = shorten(typed, 200).to_lowercase();
    let likeness = |word: &str| strsim::jaro_winkler(&typed, &word.to_lowercase());
    known.into_iter().map(|word| (likeness(word), word)).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// At most `limit` characters of `text`, for a message.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
