//! Questions to a source that read no row.

use super::Reader;
use super::sql::read;
use crate::model::Result;
use crate::model::selection::{KeyRange, Selection};

impl Reader {
    /// The schema that an empty `SourceSchema` means.
    pub fn default_schema(&self) -> &str {
        self.session.default_schema()
    }

    /// Runs the selection's query with a condition that no row meets, so that the server checks
    /// its permissions, names and values.
    pub async fn probe(&mut self, selection: &Selection) -> Result<()> {
        // A range of no columns holds for all rows, and makes sure that there is a WHERE.
        let range = Some(KeyRange { columns: Vec::new(), from: Some(Vec::new()), to: None });
        let mut sql = read::select(self.dialect(), &Selection { range, allowance: None, ..selection.clone() });
        sql.text += " AND 1 = 0";
        sql.ignores_settings = sql.params.is_empty() && selection.query.is_none();
        self.session.query(&sql).await.map(drop)
    }
}
