//! `run` on a terminal, driven as a person would.

use outgate_tests::Lab;

use crate::launch::{NOTHING, Run, python};

/// Starts an interactive shell on a new terminal. `RUN` there is the run that this script was given, less its command.
const SHELL: &str = r#"
import fcntl, pty, select, shlex, signal, termios
# A shell that starts the tests in the background has them ignore these.
for key in signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP: signal.signal(key, signal.SIG_DFL)
run = shlex.join(sys.argv[1:sys.argv.index("--") + 1])
shell, terminal = pty.fork()
if not shell: os.execvpe("bash", ["bash", "--norc", "-i"], {**os.environ, "PS1": "outer> ", "TERM": "dumb"})
seen = b""
def expect(text):
    global seen
    while text.encode() not in seen:
        assert select.select([terminal], [], [], 45)[0], (text, seen)
        seen += os.read(terminal, 4096)
    seen = seen.split(text.encode(), 1)[1]
def press(keys): os.write(terminal, keys.replace("RUN", run).encode())
def status_is(code): expect("outer> "); press("echo status=$?\n"); expect(f"status={code}")
expect("outer> ")
"#;

#[track_caller]
fn session(script: &str) {
    let lab = Lab::new();
    Run::new(&lab, NOTHING).under(python(&format!("{SHELL}{script}"))).sh("").ok();
}

#[test]
fn the_command_has_the_terminal_and_its_size_and_can_make_more() {
    session(
        r#"
press("RUN sh -c 'trap \"stty size; exit 7\" WINCH; tty; python3 -c \"import pty; pty.openpty()\" && echo made$?; read a'\n")
expect("/dev/console"); expect("made0")
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 31, 101, 0, 0))
expect("31 101"); status_is(7)
"#,
    );
}

#[test]
fn ctrl_c_ends_the_command_and_the_loop_around_it() {
    session(
        r#"
for line in "RUN sh -c 'echo up$?; exec cat'", "(for n in 1 2; do RUN sh -c 'echo up$?; exec cat'; done)":
    press(line + "\n"); expect("up0"); press("\x03"); expect("events are in"); status_is(130)
"#,
    );
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_it() {
    session(
        r#"
for after in "", " | cat":
    press("RUN sh -c 'echo up$?; read word; echo got-$word'" + after + "\n"); expect("up0")
    press("\x1a"); expect("Stopped"); expect("outer> ")
    press("fg\n"); expect("read word"); press("it\n"); expect("got-it"); status_is(0)
"#,
    );
}

#[test]
fn an_interactive_shell_has_job_control() {
    session(
        r#"
for inner in "sh", "bash --norc":
    press(f"RUN env PS1='in''ner> ' {inner} -i\n"); expect("inner> ")
    press("sh -c 'echo up$?; exec cat'\n"); expect("up0"); press("\x03"); expect("inner> ")
    press("exit 5\n"); status_is(5)
"#,
    );
}

#[test]
fn the_command_cannot_type_into_the_terminal() {
    session(
        r#"
press("RUN python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\" \")'\n")
expect("Operation not permitted"); status_is(1)
"#,
    );
}
