//! A thousand machines that wait in the live system: what they cost, and how soon an armed one is told to install.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::Workload;
use crate::measure::{against, cpu_seconds, median, megabytes};
use crate::support::live::{LiveSystem, disk};
use crate::support::netboot::{BootPort, await_image, small_image};
use crate::support::wait_until;

const MACHINES: usize = 1000;
const ARMED: usize = 9;
/// Each machine reports twice in this time.
const MEASURED: Duration = Duration::from_secs(50);

pub fn run(workload: &Workload) {
    let site = workload.site();
    let row = |number| format!("node-{number},{},525400{number:06x},/dev/sda\n", workload.pool);
    site.write("manifests/hosts.csv", "name,pool,mac,disk\n".to_owned() + &String::from_iter((0..MACHINES).map(row)));
    site.put("image", &small_image(&site, "fedora-coreos", "1", ""));
    let mut server = site.serve("--boot-port 0");
    await_image(&site, "1");
    let port = BootPort::of(&site, &server);
    site.run(&format!("fleet inspect --pool {}", workload.pool)).ok();

    let answers = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    let (told, told_to_install) = mpsc::channel();
    let wait_as = |mut machine: LiveSystem| {
        let mut orders = machine.report();
        while orders.kind() == "wait" {
            answers.fetch_add(1, Relaxed);
            machine = machine.following(&orders);
            match machine.try_send() {
                Ok(response) if response.status == 200 => orders.0 = response.text(),
                _ => return assert!(is_over.load(Relaxed), "a report failed"),
            }
        }
        orders.are("install", &[]);
        told.send(Instant::now()).unwrap();
    };
    std::thread::scope(|threads| {
        for number in 0..MACHINES {
            let ticket = port.pointer(&port.ask(&format!("mac=525400{number:06x}")), "config.ign");
            let machine = LiveSystem::start(&ticket).with_disks(&["sda", "sdb", "sdc", "sdd"].map(disk));
            threads.spawn(|| wait_as(machine));
            // Machines do not come up within the same moment.
            std::thread::sleep(Duration::from_millis(15));
        }
        wait_until("all to wait", || answers.load(Relaxed) >= MACHINES);
        let answers_before = answers.load(Relaxed);
        let cpu_before = cpu_seconds(server.id());
        std::thread::sleep(MEASURED);
        let percent = (cpu_seconds(server.id()) - cpu_before) * 100.0 / MEASURED.as_secs_f64();
        let count = answers.load(Relaxed) - answers_before;
        println!("{MACHINES} machines wait, with {count} reports; % of a core: {}", against(percent, 5.0));
        println!("  peak MB: {:.0}", megabytes(server.id(), "VmHWM"));

        let waits = Vec::from_iter((0..ARMED).map(|number| {
            let started = Instant::now();
            site.run(&format!("fleet arm node-{number}")).ok();
            (told_to_install.recv().unwrap() - started).as_secs_f64()
        }));
        let slowest = waits.iter().copied().fold(0.0, f64::max);
        println!(
            "  from `fleet arm` to the order to install: {:.2} s, and at worst {}",
            median(waits),
            against(slowest, 3.0)
        );
        is_over.store(true, Relaxed);
        server.kill();
    });
}
