//! 200 machines that each fetch a 100 MB initrd at once, beside nginx with `sendfile`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Workload;
use crate::measure::{against, median, megabytes, seconds_of};
use crate::nginx::Nginx;
use crate::support::netboot::{BootPort, await_image, boot_image, small_image};
use crate::support::{free_port, wait_until};

const MACHINES: usize = 200;
const BYTES: usize = 100_000_000;
const ROUNDS: usize = 3;

/// Gigabytes a second. Each must be a 200 of the stated length.
fn throughput(port: u16, paths: &[String]) -> f64 {
    let fetch = |path: String| async move {
        let (mut stream, mut buffer) = (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), vec![0; 64 << 10]);
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut total = stream.read(&mut buffer).await.unwrap();
        let first = String::from_utf8_lossy(&buffer[..total.min(1024)]).into_owned();
        let head = first.split_once("\r\n\r\n").unwrap().0;
        while let count @ 1.. = stream.read(&mut buffer).await.unwrap() {
            total += count;
        }
        let length = total - head.len() - 4;
        assert!(
            head.starts_with("HTTP/1.1 200")
                && length >= BYTES
                && head.contains(&format!("Content-Length: {length}\r"))
        );
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let seconds = seconds_of(|| {
        runtime
            .block_on(futures_util::future::try_join_all(paths.iter().map(|path| runtime.spawn(fetch(path.clone())))))
            .unwrap();
    });
    (paths.len() * BYTES) as f64 / 1e9 / seconds
}

pub fn run(workload: &Workload) {
    let (site, pool, nginx_port) = (workload.site(), &workload.pool, free_port());
    let mut initrd = vec![0; BYTES];
    fastrand::fill(&mut initrd);
    small_image(&site, "fedora-coreos", "1", "");
    site.write("manifests/images/initramfs-1", &initrd);
    site.put("image", &boot_image(&site, "fedora-coreos", "1", ""));
    let rows: String = (0..MACHINES).map(|index| format!("node-{index},{pool},525400{index:06x},/dev/sda\n")).collect();
    site.write("manifests/hosts.csv", format!("name,pool,mac,disk,ip,gateway\n{}", rows.replace('\n', ",a,b\n")));
    let (server, _nginx) = (
        site.serve("--boot-port 0"),
        Nginx::start(&site, "initrd", &initrd, &format!("listen 127.0.0.1:{nginx_port}; sendfile on;")),
    );
    await_image(&site, "1");
    wait_until("nginx", || std::net::TcpStream::connect(("127.0.0.1", nginx_port)).is_ok());
    site.run(&format!("fleet arm --pool {pool}")).ok();
    let (port, mut paths) = (BootPort::of(&site, &server), Vec::new());
    let path = |index: usize| {
        port.ask(&format!("mac=525400{index:06x}")).initrd().split_once(&port.0.to_string()).unwrap().1.to_owned()
    };
    let seconds = seconds_of(|| paths.extend((0..MACHINES).map(path)));
    println!("a script, with its attempt stored: {:.1} ms", seconds * 1000.0 / MACHINES as f64);

    let (pointer, is_over) = (&site.pool_pointer(pool), &AtomicBool::new(false));
    let (rounds, waits) = std::thread::scope(|scope| {
        let config = move |_| {
            std::thread::sleep(Duration::from_millis(100));
            seconds_of(|| assert_eq!(pointer.fetch().status, 200))
        };
        let configs = scope.spawn(move || Vec::from_iter((0..6000).take_while(|_| !is_over.load(Relaxed)).map(config)));
        let round = |_| [throughput(nginx_port, &vec!["/initrd".to_owned(); MACHINES]), throughput(port.0, &paths)];
        let rounds = Vec::from_iter((0..ROUNDS).map(round));
        is_over.store(true, Relaxed);
        (rounds, configs.join().unwrap())
    });
    let [theirs, ours] = [0, 1].map(|subject| median(rounds.iter().map(|round| round[subject])));
    println!("GB/s: nginx {theirs:.2}, ours {ours:.2}; nginx's over ours: {}", against(theirs / ours, 1.0 / 0.8));
    println!("peak MB: {}", against(megabytes(server.id(), "VmHWM"), 100.0));
    println!(
        "slowest of {} configs meanwhile, seconds: {}",
        waits.len(),
        against(waits.iter().copied().fold(0.0, f64::max), 10.0)
    );
}
