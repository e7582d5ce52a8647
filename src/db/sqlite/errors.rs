//! SQLite's result codes as Lakelift's errors.

use rusqlite::{ErrorCode, ffi};

use crate::model::Error;

pub const CONSTRAINT: &str = "Correct the rows at the source, or the target's constraint.";

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let (failure, message) = match error {
            rusqlite::Error::SqliteFailure(failure, message) => {
                (failure, message.unwrap_or_else(|| failure.to_string()))
            }
            rusqlite::Error::SqlInputError { error, msg, .. } => (error, msg),
            other => return Self::permanent(format!("SQLite: {other}")),
        };
        let permanent = Self::permanent(&message);
        let is_name_taken = message.ends_with("already exists") || message.starts_with("duplicate column name");
        match failure.code {
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => {
                Self::transient(message).remedy("Close the program that keeps a transaction open on the SQLite file.")
            }
            // The code is `SchemaChanged` while another connection goes on creating things.
            ErrorCode::Unknown | ErrorCode::SchemaChanged if is_name_taken => permanent.as_conflict(),
            ErrorCode::SchemaChanged | ErrorCode::FileLockingProtocolFailed => Self::transient(message),
            ErrorCode::OperationInterrupted => Self::superseded("the statement was cancelled"),
            ErrorCode::DiskFull => Self::permanent("the disk of the SQLite file, or of its temporary files, is full")
                .remedy("Free some space, then run again."),
            ErrorCode::SystemIoFailure => permanent.remedy("Check that the SQLite file's disk works and is not full."),
            ErrorCode::CannotOpen | ErrorCode::PermissionDenied | ErrorCode::ReadOnly => {
                permanent.remedy("Check that the folder exists, and that this user may use it and the file.")
            }
            ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt => {
                permanent.remedy("Check the path, or restore the file from a backup.")
            }
            ErrorCode::ConstraintViolation => {
                let refused = permanent.remedy(CONSTRAINT);
                let repeated =
                    [ffi::SQLITE_CONSTRAINT_UNIQUE, ffi::SQLITE_CONSTRAINT_PRIMARYKEY, ffi::SQLITE_CONSTRAINT_ROWID];
                Self { conflict: repeated.contains(&failure.extended_code.get()), ..refused }
            }
            _ => permanent,
        }
    }
}
