//! The `dlock` command: `flock` for a fleet, and a view of who holds what.

mod arguments;
mod failure;
mod inspect;
mod output;
#[cfg(unix)]
mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use dlock::Client;

use crate::arguments::{Action, Arguments};
use crate::failure::Failure;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(message) => {
            // A URL in the wrong place would be quoted, with its password.
            let text = message.to_string();
            let is_quoted_url = |word: &String| word.contains("://") && text.contains(word);
            let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
            if message.use_stderr() && words.any(|word| is_quoted_url(&word)) {
                output::note("a URL is in the wrong place; give it with --url, or in DLOCK_URL");
            } else {
                let _ = message.print();
            }
            let is_error = message.use_stderr();
            return ExitCode::from(if is_error { failure::USAGE } else { 0 });
        }
    };
    perform(arguments).unwrap_or_else(|failure| {
        output::note(&failure);
        ExitCode::from(failure.status())
    })
}

fn perform(Arguments { url, action }: Arguments) -> Result<ExitCode, Failure> {
    let url = url.as_deref();
    match action {
        #[cfg(unix)]
        Action::Run(options) => return run::run(url, &options),
        Action::Inspect(query) => {
            let answer = with_client(url, async |client| inspect::answer(client, query).await)?;
            output::print(answer.as_bytes())?;
        }
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "dlock", &mut script);
            output::print(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` on this thread, with a client that connects on its first request and is closed afterwards.
fn with_client<T>(
    url: Option<&str>,
    work: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let url = url.filter(|url| !url.is_empty()).ok_or(Failure::NoUrl)?;
    let client = Client::builder(url).connect_lazy()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Failure::System)?;
    runtime.block_on(async {
        let outcome = work(&client).await;
        client.close().await;
        outcome
    })
}
