//! Opens a SQLite file, and tells whether its path still leads to it.
//!
//! Nothing here opens the file by itself: closing it would drop SQLite's locks in the whole process.

use std::io;
use std::path::{Path, PathBuf};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor, SqliteConnection};

/// The file that a connection has open.
#[derive(Debug)]
pub struct OpenFile {
    path: PathBuf,
    pub id: u64,
    /// The index of its write-ahead log, through which its users see each other's writes.
    index: PathBuf,
    index_id: Option<u64>,
}

impl OpenFile {
    /// SQLite goes on using a file that was deleted or replaced, where no new client would look.
    pub fn is_displaced(&self) -> bool {
        id_of(&self.path) != Some(self.id) || id_of(&self.index) != self.index_id
    }
}

pub async fn open(options: &SqliteConnectOptions) -> sqlx::Result<(SqliteConnection, OpenFile)> {
    let path = options.get_filename();
    refuse_read_only(path)?;
    // The second try opens the file that the first has created.
    for _ in 0..2 {
        let before = id_of(path);
        let mut connection = options.connect().await?;
        if let Some(id) = before.filter(|_| id_of(path) == before) {
            // The mode stays with the file, so one that is already in use is left as it is.
            if is_empty(path) {
                start_wal(&mut connection, path).await?;
            }
            // The first read opens the index, if the file has one.
            connection.execute("PRAGMA schema_version").await?;
            let index = index_of(path)?;
            let file = OpenFile {
                path: path.into(),
                id,
                index_id: id_of(&index),
                index,
            };
            return Ok((connection, file));
        }
        connection.close().await?;
    }
    Err(io::Error::other("it was replaced as it was opened").into())
}

async fn start_wal(connection: &mut SqliteConnection, path: &Path) -> sqlx::Result<()> {
    // A deleted file of this name may have left its WAL index, which its users still have mapped, and
    // which would corrupt this one. While this file is locked and empty, it has no index of its own.
    connection.execute("BEGIN EXCLUSIVE").await?;
    if is_empty(path) {
        let _ = std::fs::remove_file(index_of(path)?);
    }
    let start = connection.execute("ROLLBACK; PRAGMA journal_mode = WAL");
    start.await.map(drop)
}

fn index_of(path: &Path) -> io::Result<PathBuf> {
    let mut index = path.canonicalize()?.into_os_string();
    index.push("-shm");
    Ok(index.into())
}

fn is_empty(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.len() == 0)
}

/// The inode alone, since containers can see one file on different devices.
#[cfg(unix)]
fn id_of(path: &Path) -> Option<u64> {
    use std::os::unix::fs::MetadataExt;

    path.metadata().ok().map(|file| file.ino())
}

/// Windows does not let an open file be deleted or replaced.
#[cfg(not(unix))]
fn id_of(path: &Path) -> Option<u64> {
    path.exists().then_some(0)
}

/// SQLite would open such a file to read, and leave `-wal` and `-shm` files that its owner cannot write.
#[cfg(unix)]
fn refuse_read_only(path: &Path) -> sqlx::Result<()> {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    use rustix::io::Errno;

    match accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS) {
        Err(Errno::ACCESS | Errno::ROFS) => Err(sqlx::Error::Configuration(
            "this user may not write to it, which even listing its locks needs".into(),
        )),
        _ => Ok(()),
    }
}

#[cfg(not(unix))]
fn refuse_read_only(_: &Path) -> sqlx::Result<()> {
    Ok(())
}
