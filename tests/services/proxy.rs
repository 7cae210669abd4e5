//! Stands between a worker and a store on loopback, and misbehaves on request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Pass,
    /// Cuts every connection, and each new one.
    Down,
    /// Holds all bytes back.
    Stall,
    /// Delivers the next request that holds this text, and no more replies on its connection.
    SwallowReplyTo(&'static str),
    /// Cuts each connection at a request that holds this text.
    CutAt(&'static str),
    /// Counts how often requests hold this text.
    Count(&'static str),
    /// In every reply, puts the second bytes in place of the first. They must be as many.
    Rewrite(&'static [u8], &'static [u8]),
}

struct State {
    mode: Mode,
    sockets: Vec<TcpStream>,
    swallowed: usize,
    counted: usize,
    server_port: u16,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(server_port: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State {
            mode: Mode::Pass,
            sockets: Vec::new(),
            swallowed: 0,
            counted: 0,
            server_port,
        }));
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| state.lock().unwrap().mode != Mode::Down) {
                let server_port = state.lock().unwrap().server_port;
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                let is_mute = Arc::new(AtomicBool::new(false));
                for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
                    let (from, to, state, is_mute) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone(), is_mute.clone());
                    std::thread::spawn(move || pump(from, to, is_request, &state, &is_mute));
                }
                let sockets = &mut state.lock().unwrap().sockets;
                sockets.retain(|socket| socket.peer_addr().is_ok());
                sockets.push(client);
            }
        });
        proxy
    }

    pub fn set(&self, mode: Mode) {
        self.state.lock().unwrap().mode = mode;
        if mode == Mode::Down {
            self.cut();
        }
    }

    /// New connections go to this server. Those that are open stay.
    pub fn redirect(&self, server_port: u16) {
        self.state.lock().unwrap().server_port = server_port;
    }

    pub fn cut(&self) {
        self.state.lock().unwrap().sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// Returns the count since the last call.
    pub fn take_count(&self) -> usize {
        std::mem::take(&mut self.state.lock().unwrap().counted)
    }

    /// How many replies were swallowed, or requests cut.
    pub fn swallowed(&self) -> usize {
        self.state.lock().unwrap().swallowed
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_request: bool, state: &Mutex<State>, is_mute: &AtomicBool) {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true).ok();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let bytes = &mut buffer[..length];
        while state.lock().unwrap().mode == Mode::Stall {
            std::thread::sleep(Duration::from_millis(10));
        }
        let mut state = state.lock().unwrap();
        let find = |bytes: &[u8], part: &[u8]| memchr::memmem::find(bytes, part);
        match state.mode {
            Mode::SwallowReplyTo(text) if is_request && find(bytes, text.as_bytes()).is_some() => {
                (state.mode, state.swallowed) = (Mode::Pass, state.swallowed + 1);
                is_mute.store(true, Ordering::SeqCst);
            }
            Mode::CutAt(text) if is_request && find(bytes, text.as_bytes()).is_some() => {
                state.swallowed += 1;
                from.shutdown(Shutdown::Both).ok();
                break;
            }
            Mode::Count(text) if is_request => state.counted += memchr::memmem::find_iter(bytes, text).count(),
            Mode::Rewrite(old, new) if !is_request => {
                while let Some(at) = find(bytes, old) {
                    bytes[at..at + old.len()].copy_from_slice(new);
                }
            }
            _ => {}
        }
        drop(state);
        if (is_request || !is_mute.load(Ordering::SeqCst)) && to.write_all(bytes).is_err() {
            break;
        }
    }
    to.shutdown(Shutdown::Both).ok();
}
