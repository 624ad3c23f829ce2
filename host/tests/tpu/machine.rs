//! A made-up TPU host.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use tempfile::TempDir;

use crate::support::muster;

/// A server on loopback that keeps the head of each request.
pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` is given the request's number from 0, the last name of its path, and its socket.
    pub fn new(answer: impl Fn(usize, &str, &mut TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        thread::spawn(move || {
            for (number, mut stream) in listener.incoming().map(Result::unwrap).enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or("");
                let key = path.rsplit('/').next().unwrap().to_owned();
                requests.lock().unwrap().push(head.join("\n"));
                let answer = answer.clone();
                thread::spawn(move || answer(number, &key, &mut stream));
            }
        });
        server
    }

    /// The metadata service of one host of a two-host pod.
    pub fn of_worker(worker: u32) -> Self {
        Self::new(move |_, key, stream| describe(worker, key, stream))
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

pub fn reply(stream: &mut TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    _ = stream.write_all(&[head.as_bytes(), body].concat());
}

/// Answers for one host of a v4-16, whose two hosts are on loopback.
pub fn describe(worker: u32, key: &str, stream: &mut TcpStream) {
    let value = match key {
        "tpu-env" => format!(
            "ACCELERATOR_TYPE: 'v4-16'\nCHIPS_PER_HOST_BOUNDS: '2,2,1'\nHOST_BOUNDS: '1,1,2'\n\
             NODE_ID: 'pod'\nWORKER_ID: '{worker}'\n"
        ),
        "worker-network-endpoints" => "w-0:70:127.0.0.1,w-1:71:127.0.0.2".into(),
        "agent-worker-number" => worker.to_string(),
        _ => return reply(stream, "404 Not Found", b"no such key"),
    };
    reply(stream, "200 OK", value.as_bytes());
}

pub struct Machine {
    root: TempDir,
    pub server: Server,
}

impl Machine {
    /// A host with this many v4 chips.
    pub fn new(chips: u32, server: Server) -> Self {
        let root = tempfile::tempdir().unwrap();
        for chip in 0..chips {
            let device = root.path().join(format!("sys/bus/pci/devices/0000:00:0{chip}.0"));
            fs::create_dir_all(&device).unwrap();
            fs::write(device.join("vendor"), "0x1ae0\n").unwrap();
            fs::write(device.join("device"), "0x005e\n").unwrap();
        }
        Self { root, server }
    }

    pub fn muster(&self, arguments: &[&str]) -> Command {
        let mut command = muster(arguments);
        command.current_dir(&self.root).env("MUSTER_DEVICE_ROOT", self.root.path());
        command.env("GCE_METADATA_HOST", self.server.address.to_string());
        command
    }
}
