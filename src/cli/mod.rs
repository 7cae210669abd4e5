//! The `tidemark` command.

mod admin;
mod advise;
mod feed;
mod init;
mod input;
mod output;
mod provision;
mod query;
mod replay;
mod run;
mod sample;
mod status;
mod watch;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::query::Queries;
use crate::{Config, Error, Result, worker};

const DEFAULT_CONFIG: &str = "tidemark.toml";

#[derive(Parser)]
#[command(version, about, after_help = EXAMPLES)]
struct Cli {
    /// The configuration [default: tidemark.toml]
    #[arg(long, short, global = true, value_name = "FILE", env = "TIDEMARK_CONFIG")]
    config: Option<PathBuf>,
    /// How logs are written to standard error; TIDEMARK_LOG=tidemark=debug shows more
    #[arg(long, global = true, value_enum, default_value_t, env = "TIDEMARK_LOG_FORMAT")]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

const EXAMPLES: &str = "\
Examples:
  tidemark init events.jsonl > tidemark.toml      a configuration to start from
  tidemark init --topic orders > tidemark.toml    the same, from a live topic
  tidemark advise events.jsonl --time ts          how late are these events?
  tidemark replay events.jsonl                    try the windows, with no services
  tidemark feed events.jsonl && tidemark run      the real thing
  tidemark query window views_5m --key /home --from -1h
  tidemark watch late --from-start";

#[derive(Subcommand)]
enum Command {
    /// Print a commented configuration, fitted to sample events if there are any
    Init(init::Init),
    /// Run a worker; start more of them to scale out
    Run(worker::Options),
    /// Check the configuration, then each service
    Check {
        /// Check the configuration alone
        #[arg(long)]
        offline: bool,
    },
    /// Produce JSON Lines to a stream's first topic, encoded by its schema if it has one
    Feed(feed::Feed),
    /// Print the input's newest records as JSON Lines; it commits and creates nothing
    Sample(sample::Sample),
    /// Follow an output topic, committed records only
    Watch(watch::Watch),
    /// Run JSON Lines through the windows, with no services
    Replay {
        #[command(flatten)]
        source: input::Source,
        /// Print each event that passes the stream's `where`, exploded and with its computed fields, in place of the results
        #[arg(long)]
        events: bool,
    },
    /// Show how late events arrive, and what each watermark would cost
    Advise(advise::Advise),
    /// Show each partition's offsets, watermark and ledger, and what holds windows back
    Status,
    /// Read a series, a window's results or an analyzer
    #[command(subcommand, after_help = query::TIMES)]
    Query(query::Query),
    /// Make an analyzer forget a key
    #[command(subcommand)]
    Reset(admin::Reset),
    /// Delete stored data, so that its name can start afresh
    Drop(admin::Deletion),
    /// Print what an administrator must create and grant, where the worker may not create anything
    Provision(provision::Provision),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let filter = tracing_subscriber::EnvFilter::try_from_env("TIDEMARK_LOG").unwrap_or_else(|_| "tidemark=info".into());
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    let log_format = cli.log_format;
    match log_format {
        LogFormat::Text => logs.with_ansi(is_terminal).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    match execute(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            match log_format {
                LogFormat::Text => eprintln!("error: {}", output::printable(&error.to_string())),
                LogFormat::Json => tracing::error!("{error}"),
            }
            ExitCode::from(if matches!(error, Error::Invalid(_) | Error::Unknown(_)) { 2 } else { 1 })
        }
    }
}

fn load(path: Option<PathBuf>) -> Result<Config> {
    Config::load(path.unwrap_or(DEFAULT_CONFIG.into()))
}

fn runtime() -> Result<tokio::runtime::Runtime> {
    tokio::runtime::Runtime::new().map_err(Error::io("starting threads"))
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let (mut script, mut output) = (Vec::new(), output::Output::new());
    clap_complete::generate(shell, &mut Cli::command(), "tidemark", &mut script);
    output.say(&String::from_utf8_lossy(&script))?;
    output.flush()
}

fn execute(Cli { config, command, .. }: Cli) -> Result<()> {
    let command = match command {
        Command::Init(init) => return init.run(),
        Command::Provision(provision) => return provision.run(&load(config)?),
        Command::Completions { shell } => return completions(shell),
        Command::Advise(advise) => return advise.run(config),
        Command::Replay { source, events: false } => return replay::results(&load(config)?, &source),
        Command::Replay { source, events: true } => return replay::events(&load(config)?, &source),
        command => command,
    };
    let queries = Queries::new(Arc::new(load(config)?));
    let runtime = runtime()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Run(options) => run::run(queries.config.clone(), options).await,
            Command::Check { offline } => admin::check(&queries, offline).await,
            Command::Feed(feed) => feed.run(&queries).await,
            Command::Sample(sample) => sample.run(&queries).await,
            Command::Watch(watch) => watch.run(&queries).await,
            Command::Status => status::print(&queries.status().await?),
            Command::Query(query) => query.run(&queries).await,
            Command::Reset(reset) => reset.run(&queries).await,
            Command::Drop(deletion) => deletion.run(&queries).await,
            _ => unreachable!("the others need no services"),
        }
    });
    // The process is about to end, and closing clients politely would wait for services that may be down.
    runtime.shutdown_background();
    std::mem::forget(queries);
    outcome
}
