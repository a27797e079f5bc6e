//! A redb file in the state folder.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, anyhow, bail};
use railcheck_api::async_trait;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, Table, TableDefinition};
use tokio::sync::oneshot;

use super::{
    StoreError,
    integrity::check_integrity,
    journal::{KeyValues, Keys, Pair, check_format, format_mark},
};
use crate::locked;

const PAIRS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("pairs");
const CACHE_BYTES: usize = 32 << 20;

pub struct Disk(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Dropped after an IO error, which redb remembers until it is opened again.
    database: Mutex<Option<Arc<Database>>>,
    /// Whoever holds `writing` commits all of these at once, so that they share one fsync.
    queue: Mutex<Vec<(Change, Waiter)>>,
    writing: Mutex<()>,
    _lock: File,
}

type Waiter = oneshot::Sender<Result<(), StoreError>>;

enum Change {
    Insert { claim: Pair, others: Vec<Pair> },
    Put(Vec<Pair>),
    Remove(Vec<Keys>),
}

impl Disk {
    /// A store that is newer or damaged is refused before anything is written to it.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        use std::os::unix::fs::DirBuilderExt;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = File::open(folder)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another coordinator is using it");
        }
        let (path, mark) = (folder.join("rounds.redb"), folder.join("format"));
        if path.exists() || mark.exists() {
            check_format(&fs::read(&mark).with_context(|| format!("the store's {mark:?}"))?)?;
        }
        let advice = "restore it, or move the folder aside to start with no history";
        if path.exists() {
            check_integrity(&path).map_err(|why| {
                anyhow!("the store is damaged ({why}); it is untouched; {advice}")
            })?;
        } else if mark.exists() && !draft(&path).exists() {
            bail!("the store's {path:?} is missing; {advice}");
        } else {
            tracing::info!("starting a new history in {}", folder.display());
            create(&path, &mark)?;
            lock.sync_all()?;
        }
        let (database, queue, writing) = Default::default();
        let shared = Shared { path, database, queue, writing, _lock: lock };
        shared.using(|_| Ok(()))?;
        Ok(Self(shared.into()))
    }

    /// Spares the next start a repair.
    pub fn close(&self) {
        let _writing = locked(&self.0.writing);
        locked(&self.0.database).take();
    }

    async fn change(&self, change: Change) -> Result<(), StoreError> {
        let (done, result) = oneshot::channel();
        let is_first = {
            let mut queue = locked(&self.0.queue);
            queue.push((change, done));
            queue.len() == 1
        };
        if is_first {
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || shared.commit_queue());
        }
        result.await.map_err(|_| StoreError::Broken("the writer failed".into()))?
    }
}

fn draft(path: &Path) -> PathBuf {
    path.with_extension("new")
}

/// Each file appears whole or not at all. The database's draft is there before the mark, so a mark
/// with neither means a loss, not a first start that was cut short.
fn create(path: &Path, mark: &Path) -> anyhow::Result<()> {
    File::create(draft(path))?;
    let mut file = File::create(draft(mark))?;
    file.write_all(format_mark().as_bytes()).and_then(|()| file.sync_all())?;
    fs::rename(draft(mark), mark)?;
    let database = Database::create(draft(path))?;
    let transaction = database.begin_write()?;
    transaction.open_table(PAIRS)?;
    transaction.commit()?;
    database.close()?;
    Ok(fs::rename(draft(path), path)?)
}

impl Shared {
    fn using<T>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let broken = |error: redb::Error| StoreError::Broken(error.to_string());
        let database = match &mut *locked(&self.database) {
            Some(open) => open.clone(),
            closed => match Builder::new().set_cache_size(CACHE_BYTES).open(&self.path) {
                Ok(opened) => closed.insert(opened.into()).clone(),
                // A reader still holds the handle that failed.
                Err(error @ redb::DatabaseError::DatabaseAlreadyOpen) => {
                    return Err(StoreError::Unavailable(error.to_string()));
                }
                Err(error) => return Err(broken(error.into())),
            },
        };
        work(&database).map_err(broken).inspect_err(|_| {
            locked(&self.database).take_if(|open| Arc::ptr_eq(open, &database));
        })
    }

    fn commit_queue(&self) {
        let _writing = locked(&self.writing);
        let (changes, waiters): (Vec<_>, Vec<_>) = locked(&self.queue).drain(..).unzip();
        let applied = self.using(|database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(PAIRS)?;
            let applied: Vec<bool> =
                changes.iter().map(|change| change.apply(&mut table)).collect::<Result<_, _>>()?;
            drop(table);
            Ok(transaction.commit().map(|()| applied)?)
        });
        for (at, waiter) in waiters.into_iter().enumerate() {
            let _ = waiter.send(match &applied {
                Ok(applied) => applied[at].then_some(()).ok_or(StoreError::Taken),
                Err(error) => Err(error.clone()),
            });
        }
    }
}

impl Change {
    fn apply(&self, table: &mut Table<&[u8], &[u8]>) -> Result<bool, redb::StorageError> {
        match self {
            Self::Insert { claim, .. } if table.get(&*claim.0)?.is_some() => return Ok(false),
            Self::Insert { claim, others } => {
                for (key, value) in others.iter().chain([claim]) {
                    table.insert(&**key, &**value)?;
                }
            }
            Self::Put(pairs) => {
                for (key, value) in pairs {
                    table.insert(&**key, &**value)?;
                }
            }
            Self::Remove(ranges) => {
                for keys in ranges {
                    table.retain_in(&*keys.start..&*keys.end, |_, _| false)?;
                }
            }
        }
        Ok(true)
    }
}

#[async_trait]
impl KeyValues for Disk {
    fn free_bytes(&self, _stored: u64) -> u64 {
        let disk = rustix::fs::statvfs(&self.0.path);
        disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    async fn scan(&self, keys: Keys, most: usize) -> Result<Vec<Pair>, StoreError> {
        let shared = self.0.clone();
        let read = move |database: &Database| {
            let table = database.begin_read()?.open_table(PAIRS)?;
            let pairs = table.range(&*keys.start..&*keys.end)?.take(most);
            pairs.map(|pair| Ok(pair.map(|(k, v)| (k.value().into(), v.value().into()))?)).collect()
        };
        let read = tokio::task::spawn_blocking(move || shared.using(read)).await;
        read.map_err(|error| StoreError::Broken(error.to_string()))?
    }

    async fn insert(
        &self,
        mut first: Vec<Pair>,
        claim: Pair,
        with: Pair,
    ) -> Result<(), StoreError> {
        first.push(with);
        self.change(Change::Insert { claim, others: first }).await
    }

    async fn put(&self, pairs: Vec<Pair>) -> Result<(), StoreError> {
        self.change(Change::Put(pairs)).await
    }

    async fn remove(&self, ranges: Vec<Keys>) -> Result<(), StoreError> {
        self.change(Change::Remove(ranges)).await
    }
}
