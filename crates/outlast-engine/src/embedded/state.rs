//! The state of objects and workflows, which is also where the side store keeps its values.

use async_trait::async_trait;
use rusqlite::Result;

use super::{invocations::Record, store::Store, transaction::Transaction};
use crate::side_store::{self, Shelves};

/// The values of one key.
pub(super) struct State<'a> {
    transaction: &'a Transaction<'a>,
    service: &'a str,
    key: &'a str,
}

impl Transaction<'_> {
    pub fn state<'a>(&'a self, record: &'a Record) -> State<'a> {
        State { transaction: self, service: &record.address.service, key: record.key() }
    }
}

impl State<'_> {
    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT value FROM state WHERE service = ? AND key = ? AND name = ?";
        self.transaction.first(sql, (self.service, self.key, name), |row| row.get(0))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let sql = "SELECT name FROM state WHERE service = ? AND key = ? ORDER BY name";
        self.transaction.all(sql, (self.service, self.key), |row| row.get(0))
    }

    pub fn set(&self, name: &str, value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO state VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";
        self.transaction.execute(sql, (self.service, self.key, name, value)).map(drop)
    }

    pub fn clear(&self, name: &str) -> Result<()> {
        let sql = "DELETE FROM state WHERE service = ? AND key = ? AND name = ?";
        self.transaction.execute(sql, (self.service, self.key, name)).map(drop)
    }

    pub fn clear_all(&self) -> Result<()> {
        self.transaction
            .execute("DELETE FROM state WHERE service = ? AND key = ?", (self.service, self.key))
            .map(drop)
    }
}

impl Store {
    async fn on_shelf<T: Send + 'static>(
        &self,
        owner: &str,
        name: &str,
        change: impl FnOnce(State<'_>, &str) -> Result<T> + Send + 'static,
    ) -> crate::Result<T> {
        let (owner, name) = (owner.to_owned(), name.to_owned());
        self.ask(move |transaction| {
            change(State { transaction, service: side_store::SERVICE, key: &owner }, &name)
        })
        .await
    }
}

#[async_trait]
impl Shelves for Store {
    async fn put_if_absent(&self, owner: &str, name: &str, value: &str) -> crate::Result<String> {
        let value = value.as_bytes().to_vec();
        let stored = self.on_shelf(owner, name, |shelf, name| match shelf.get(name)? {
            Some(earlier) => Ok(earlier),
            None => shelf.set(name, &value).map(|()| value),
        });
        Ok(String::from_utf8(stored.await?)?)
    }

    async fn get(&self, owner: &str, name: &str) -> crate::Result<Option<String>> {
        let stored = self.on_shelf(owner, name, |shelf, name| shelf.get(name)).await?;
        Ok(stored.map(String::from_utf8).transpose()?)
    }

    async fn names(&self, owner: &str) -> crate::Result<Vec<String>> {
        self.on_shelf(owner, "", |shelf, _| shelf.names()).await
    }

    async fn delete(&self, owner: &str, name: &str) -> crate::Result<()> {
        self.on_shelf(owner, name, |shelf, name| shelf.clear(name)).await
    }
}
