//! Says of each driver or server error whether trying again helps, and what else would.

use std::io::ErrorKind;

use tiberius::error::Error as DriverError;

use super::address::Address;
use crate::model::{Error, shorten};

pub const UNREACHABLE: &str =
    "Check the host and the port, that the server takes TCP connections, and that no firewall is in the way.";
const NO_INSTANCE: &str = "Check that the instance exists and that the SQL Server Browser answers on UDP port 1434, or give the instance's port.";
pub const HANDSHAKE: &str =
    "The server must offer TLS 1.2 or later; encrypt=strict needs SQL Server 2022 or Azure SQL.";
const CERTIFICATE: &str = "Name the authority that signed the server's certificate with trustServerCertificateCA=FILE, give the name in it with hostNameInCertificate, or skip the check with trustServerCertificate=true.";

/// What Babelfish sends for an error that it has no number for.
const UNNUMBERED: u32 = 33_557_097;
const LOCK_TIMEOUT: u32 = 1222;

fn is_transient(number: u32) -> bool {
    matches!(
        number,
        // Deadlock, lock or memory time-out, snapshot conflict, a scan or schema that moved.
        539 | 601 | 701 | 1204 | 1205 | 1222 | 2801 | 3960 | 3961 | 8645 | 8651 | 41301 | 41302 | 41305 | 41325
        // The session was ended, or the database cannot be opened, though its name may also be mistyped.
        | 596 | 978 | 3948 | 4060
    ) || is_resting(number)
}

fn is_resting(number: u32) -> bool {
    matches!(
        number,
        // The database is starting, stopping or failing over.
        615 | 921 | 922 | 926 | 976 | 983 | 4221 | 6005 | 17809 | 18401
        // Azure SQL is busy, moving the database, or waking it.
        | 10928 | 10929 | 10936 | 40143 | 40197 | 40501 | 40540 | 40613 | 42108 | 42109 | 49918..=49920
    )
}

/// Error 547 stands for both kinds of constraint. Their keywords are the same in every language.
fn constraint_remedy(message: &str) -> &'static str {
    let outside_names = message.split('"').step_by(2).collect::<String>().to_uppercase();
    if outside_names.contains("CHECK") {
        "Correct the row at the source, or change the target's CHECK constraint to allow it."
    } else {
        "Load the tables on both sides of the foreign key in one run, or correct the rows that it joins."
    }
}

fn remedy(number: u32, message: &str) -> Option<&'static str> {
    Some(match number {
        18452 | 18456 | 18470 | 18486..=18488 => {
            "Check the user, the password and the database; a Microsoft Entra identity needs a user in that database."
        }
        911 | 916 | 4060 | 4063 | 4064 => "Check the database's name, and that this login has a user in it.",
        40615 | 40914 | 47073 => {
            "Allow this machine in the server's firewall, or connect through its private endpoint."
        }
        229 | 230 | 262 | 297 | 300 | 1088 | 15151 | 15247 => {
            "Grant the permission: a source needs db_datareader, and a target also db_datawriter and db_ddladmin."
        }
        2759 | 2760 => {
            "Create the schema beforehand, or give this login db_ddladmin. A Microsoft Entra identity that has access only through a group also needs a user of its own: CREATE USER [name] FROM EXTERNAL PROVIDER."
        }
        22117 => "Change Tracking cannot be read on a secondary replica. Remove ApplicationIntent=ReadOnly.",
        3961 => "The table was truncated, switched or altered during the read. Load it when that is over.",
        1946 => "SQL Server indexes keys of up to 1,700 bytes. Name a shorter ColumnKey, or drop the target's index.",
        4922 | 5074 => {
            r#"Widen the column yourself, around the object that depends on it, or set "schemaDrift": "ignore"."#
        }
        9002 | 40552 => "Free or enlarge the transaction log, which must hold one table's whole load.",
        1101 | 1105 | 40544 => "Free some space in the database, or raise its size limit.",
        3906 => "Connect to the writable replica, without ApplicationIntent=ReadOnly.",
        3952 | 7420 | 41332 => "Read this table through a source whose connection string has Snapshot=false.",
        41368 => {
            "Turn on MEMORY_OPTIMIZED_ELEVATE_TO_SNAPSHOT in the database, or for a source add Snapshot=false to its connection string."
        }
        515 => "Let the target's column take NULL, or correct the row at the source.",
        547 => constraint_remedy(message),
        2628 | 8115 | 8152 => "Widen the target's column, or correct the value at the source.",
        _ => return None,
    })
}

pub fn from_server(number: u32, class: u8, message: &str) -> Error {
    let text = format!("{} (SQL Server error {number})", shorten(message.trim_end_matches('.'), 1000));
    let lost_a_race = number == UNNUMBERED && message.starts_with("tuple concurrently");
    // From class 20 on, the server ends the session because of a fault of its own.
    let mut error = if is_transient(number) || lost_a_race || class >= 20 {
        Error::transient(text)
    } else {
        Error::permanent(text)
    };
    error.resting = is_resting(number);
    error.remedy = remedy(number, message).map(str::to_owned);
    error.conflict = matches!(number, 219 | 1913 | 2601 | 2627 | 2705 | 2714)
        // The server has dozens of reasons to refuse a switch, and their keyword is the same in every language.
        || matches!(number, 4900..=4999 | 11400..=11499 | 35300..=35399) && message.contains("SWITCH")
        || number == UNNUMBERED && message.ends_with("already exists");
    error
}

/// Reclassifies an error from a query of the catalog.
pub fn in_catalog(error: Error) -> Error {
    let has_number = |number: u32| error.message.ends_with(&format!(" {number})"));
    if has_number(LOCK_TIMEOUT) {
        error.context("reading the catalog").remedy("Another session has uncommitted DDL. Commit it or roll it back.")
    } else if has_number(UNNUMBERED) {
        // Babelfish's views can fail while any other table is dropped.
        Error::transient(error.message)
    } else {
        error
    }
}

/// The error's text without the driver's preamble and its advice to programmers.
pub fn cause(error: &DriverError) -> String {
    match error {
        DriverError::Io { message, .. } | DriverError::Tls(message) => {
            message.split(". To connect anyway").next().unwrap_or_default().to_owned()
        }
        other => shorten(&other.to_string(), 300),
    }
}

pub fn classify(error: DriverError) -> Error {
    match &error {
        DriverError::Server(server) => from_server(server.code(), server.class(), server.message()),
        DriverError::Io { .. } | DriverError::Tls(_) => broken(&cause(&error)),
        DriverError::Protocol(text) if !text.contains("UTF-16") => Error::transient(cause(&error)),
        DriverError::Protocol(_) | DriverError::Utf16 | DriverError::Encoding(_) => invalid_text(&cause(&error)),
        _ => Error::permanent(cause(&error)),
    }
}

pub fn at_login(error: DriverError) -> Error {
    let cause = cause(&error);
    match &error {
        DriverError::Server(_) => classify(error),
        _ if cause.to_lowercase().contains("certificate") => untrusted(&cause),
        DriverError::Protocol(_) if cause.contains("encryption level") => unencrypted(),
        DriverError::Tls(_) | DriverError::Io { kind: ErrorKind::InvalidData, .. } => failed_handshake(&cause),
        _ if cause.contains("handshake") => hung_up(&cause),
        _ => cut_short(&cause),
    }
}

pub fn broken(cause: &str) -> Error {
    Error::transient(format!("the connection to SQL Server broke: {cause}"))
}

pub fn invalid_text(cause: &str) -> Error {
    Error::permanent(format!("a text value is not valid Unicode ({cause})"))
        .remedy("Correct the value at the source, or leave its column out of TableColumns.")
}

pub fn other_columns() -> Error {
    Error::transient("the server sent other columns than its catalog lists")
}

pub fn unreachable(address: &Address, cause: &str) -> Error {
    let is_looked_up = address.port.is_none() && address.instance.is_some();
    Error::transient(format!("{address} cannot be reached: {cause}")).remedy(if is_looked_up {
        NO_INSTANCE
    } else {
        UNREACHABLE
    })
}

pub fn untrusted(cause: &str) -> Error {
    Error::permanent(format!("the server's certificate was not accepted: {cause}")).remedy(CERTIFICATE)
}

pub fn unencrypted() -> Error {
    Error::permanent("the server does not offer encryption")
        .remedy("Give the server a certificate, or add encrypt=false to the connection string.")
}

pub fn failed_handshake(cause: &str) -> Error {
    Error::permanent(format!("the TLS handshake failed: {cause}")).remedy(HANDSHAKE)
}

pub fn hung_up(cause: &str) -> Error {
    Error::transient(format!("the server hung up: {cause}")).remedy(HANDSHAKE)
}

pub fn cut_short(cause: &str) -> Error {
    Error::transient(format!("the login was cut short: {cause}")).remedy(UNREACHABLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_gets_the_remedy_of_its_kind() {
        for (number, message, remedy) in [
            (547, r#"The INSERT statement conflicted with the CHECK constraint "FOREIGN KEY""#, "CHECK constraint"),
            (547, r#"Die INSERT-Anweisung steht in Konflikt mit der CHECK-Einschränkung "c""#, "CHECK constraint"),
            (547, r#"The INSERT statement conflicted with the FOREIGN KEY constraint "FK_Check""#, "foreign key"),
            (547, r#"The DELETE statement conflicted with the REFERENCE constraint "f""#, "foreign key"),
            (2760, "The specified schema name either does not exist", "FROM EXTERNAL PROVIDER"),
            (22117, "Change tracking is not supported on a secondary", "Remove ApplicationIntent=ReadOnly"),
            (1946, "The index entry exceeds the maximum length", "1,700 bytes"),
            (5074, "The object is dependent on column", "schemaDrift"),
        ] {
            let error = from_server(number, 16, message);
            assert!(error.remedy.as_ref().is_some_and(|text| text.contains(remedy)), "{error}");
        }
    }

    #[test]
    fn a_snapshot_that_met_ddl_is_taken_again() {
        assert!(from_server(3961, 16, "Snapshot isolation transaction failed").is_transient());
    }

    #[test]
    fn a_blocked_catalog_names_uncommitted_ddl() {
        let error = in_catalog(from_server(LOCK_TIMEOUT, 16, "Lock request time out period exceeded."));
        assert!(error.is_transient() && error.to_string().contains("uncommitted DDL"), "{error}");
    }

    #[test]
    fn a_catalog_that_moved_is_read_again() {
        assert!(
            in_catalog(from_server(UNNUMBERED, 16, "column \"c0\" of relation \"work\" does not exist")).is_transient()
        );
        assert!(!in_catalog(from_server(229, 14, "The SELECT permission was denied")).is_transient());
    }
}
