//! A loopback proxy that cuts or stalls connections after some bytes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use url::Url;

#[derive(Clone, Copy, Debug)]
pub enum Break {
    Cut,
    /// Nothing more passes, and neither side is told.
    Stall,
}

#[derive(Default)]
struct Plan {
    /// Each break, and how many more packets pass before it.
    breaks: Mutex<Vec<(u32, Break)>>,
    /// A break that is due waits for a packet of so many bytes.
    least_bytes: usize,
    fired: AtomicU64,
}

pub struct Proxy {
    address: SocketAddr,
    plan: Arc<Plan>,
}

impl Proxy {
    /// A proxy for the server of `url`, whose usual port is `port`. It breaks only at packets of `least_bytes` or more.
    pub fn before(url: &str, port: u16, least_bytes: usize) -> Self {
        let server = Url::parse(url).unwrap().socket_addrs(|| Some(port)).unwrap()[0];
        let (listener, plan) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Plan { least_bytes, ..Plan::default() }));
        let proxy = Self { address: listener.local_addr().unwrap(), plan: plan.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(server) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, plan) = (from.try_clone().unwrap(), to.try_clone().unwrap(), plan.clone());
                    std::thread::spawn(move || relay(from, to, &plan));
                }
            }
        });
        proxy
    }

    /// The same database by way of the proxy.
    pub fn url(&self, url: &str) -> String {
        let mut url = Url::parse(url).unwrap();
        url.set_ip_host(self.address.ip()).and(url.set_port(Some(self.address.port()))).unwrap();
        url.into()
    }

    pub fn plan(&self, breaks: Vec<(u32, Break)>) {
        *self.plan.breaks.lock().unwrap() = breaks;
    }

    /// How many breaks have happened since the last call.
    pub fn fired(&self) -> u64 {
        self.plan.fired.swap(0, Ordering::Relaxed)
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, plan: &Plan) {
    let _ = to.set_nodelay(true);
    let (mut buffer, mut stalled) = (vec![0; 16 << 10], false);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let due = {
            let mut breaks = plan.breaks.lock().unwrap();
            breaks.iter_mut().for_each(|(left, _)| *left = left.saturating_sub(1));
            let may_break = !stalled && length >= plan.least_bytes;
            breaks.iter().position(|(left, _)| *left == 0 && may_break).map(|at| breaks.remove(at).1)
        };
        plan.fired.fetch_add(due.is_some().into(), Ordering::Relaxed);
        stalled |= matches!(due, Some(Break::Stall));
        if matches!(due, Some(Break::Cut)) || !stalled && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
