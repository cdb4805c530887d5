//! A child process that never outlives its owner, with its output kept in files.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tempfile::NamedTempFile;

use crate::wait::Patience;

const LINES_SHOWN_ON_FAILURE: usize = 40;

pub struct Process {
    name: String,
    child: Mutex<Child>,
    fatal_signal: Signal,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// What a finished process left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "exit code, after:\n{}", self.text());
        self
    }

    #[track_caller]
    pub fn assert_says(self, words: &str) -> Self {
        assert!(
            self.text().contains(words),
            "no {words:?} in:\n{}",
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).expect("JSON on standard output")
    }
}

impl Process {
    pub fn spawn(name: &str, command: Command) -> Self {
        Self::spawn_ended_by(Signal::KILL, name, command)
    }

    /// `fatal_signal` is sent on drop, and by the kernel if this process dies first.
    pub(crate) fn spawn_ended_by(fatal_signal: Signal, name: &str, mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a log file"));
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().expect("a log file"))
            .stderr(stderr.reopen().expect("a log file"));
        die_with_parent(&mut command, fatal_signal);
        let child = spawn_from_lasting_thread(command)
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self {
            name: name.to_owned(),
            child: Mutex::new(child),
            fatal_signal,
            stdout,
            stderr,
        }
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    /// Standard output, then standard error.
    pub fn logs(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    pub async fn wait_log(&self, words: &str) {
        let what = format!("{} to log {words:?}", self.name);
        let mut patience = Patience::new();
        loop {
            let running = self.is_running();
            if self.logs().contains(words) {
                return;
            }
            assert!(running, "{} exited before it logged {words:?}", self.name);
            patience.pause(&what).await;
        }
    }

    pub async fn wait_exit(&self) -> Output {
        let what = format!("{} to exit", self.name);
        let mut patience = Patience::new();
        loop {
            if let Some(status) = self.exit_status() {
                let (stdout, stderr) = (read(&self.stdout), read(&self.stderr));
                return Output {
                    code: status.code(),
                    stdout,
                    stderr,
                };
            }
            patience.pause(&what).await;
        }
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&self) -> Output {
        self.signal(Signal::TERM);
        self.wait_exit().await
    }

    /// Ends the process with no chance to tidy up, and waits until it is gone.
    pub fn kill(&self) {
        self.signal(self.fatal_signal);
        self.thaw();
        self.child().wait().expect("the child's exit");
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let pid = Pid::from_child(&self.child());
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::process::waitid(WaitId::Pid(pid), stopped).expect("a running process to freeze");
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child();
        // Once a child is reaped, its id may be somebody else's.
        if let Ok(None) = child.try_wait() {
            rustix::process::kill_process(Pid::from_child(&child), signal).expect("our own child");
        }
    }

    /// The most memory that was ever resident. Needs Linux, as do the next two.
    pub fn peak_rss_bytes(&self) -> u64 {
        self.try_peak_rss_bytes().expect("a running process")
    }

    /// `None` for a process that has just ended.
    pub fn try_peak_rss_bytes(&self) -> Option<u64> {
        self.memory_bytes("VmHWM:")
    }

    pub fn rss_bytes(&self) -> u64 {
        self.memory_bytes("VmRSS:").expect("a running process")
    }

    pub fn cpu_time(&self) -> Duration {
        cpu_time_of(self.id())
    }

    fn memory_bytes(&self, field: &str) -> Option<u64> {
        let status = proc_file(self.id(), "status");
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kibibytes =
            line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok());
        Some(kibibytes? * 1024)
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child().try_wait().expect("the child's status")
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..];
            eprintln!("---- {} logged ----\n{}", self.name, last.join("\n"));
        }
        self.kill();
    }
}

/// User and system time of all threads.
pub fn cpu_time_of(process_id: u32) -> Duration {
    let stat = proc_file(process_id, "stat");
    let (_, after_name) = stat.rsplit_once(')').expect("a name in parentheses");
    let user_and_system = after_name.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system
        .map(|field| field.parse::<f64>().expect("ticks"))
        .sum();
    Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64)
}

fn proc_file(process_id: u32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{process_id}/{name}")).expect("a running process")
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).expect("a log file")).into_owned()
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command, signal: Signal) {
    use std::os::unix::process::CommandExt;

    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe {
        command.pre_exec(move || {
            // A shell's background job ignores SIGQUIT, and so would a Postgres that is starting.
            libc::signal(libc::SIGQUIT, libc::SIG_DFL);
            Ok(rustix::process::set_parent_process_death_signal(Some(
                signal,
            ))?)
        })
    };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command, _: Signal) {}

/// To the kernel, the parent is the *thread* that spawned the child, so that one must not end.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(move || {
            for (mut command, reply) in requests {
                reply.send(command.spawn()).expect("the caller waits");
            }
        });
        sender
    });
    let (reply, spawned) = mpsc::channel();
    SPAWNER
        .send((command, reply))
        .expect("the spawner never ends");
    spawned.recv().expect("the spawner never ends")
}
