//! The process that holds the namespaces, from the first `muster up` to `muster down`.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::kernel::unshare;
use crate::origin::InnerRanges;
use crate::outside::{leave_a_thread_behind, outside};
use crate::protocol::{RESOLV_CONF, Request, socket_path};
use crate::{relay, uplink};

/// The executable is started as `muster keep FOLDER`, and must then call [`keep`].
pub const KEEPER_COMMAND: &str = "keep";
pub const FORBIDDEN: &str = "this kernel lets you use no user namespace: use sudo, pass --no-node, or have root set the \
    sysctls user.max_user_namespaces=15000 and, where they exist, kernel.unprivileged_userns_clone=1 and \
    kernel.apparmor_restrict_unprivileged_userns=0";
const CGROUPS: &str = "/sys/fs/cgroup";

/// Call it before the process has a second thread.
pub fn keep(folder: &Path, ranges: InnerRanges) -> Result<()> {
    // Whoever started it is listening until it is ready.
    hold(folder, ranges).inspect_err(|error| _ = writeln!(io::stdout(), "{}", format!("{error:#}").replace('\n', " ")))
}

fn hold(path: &Path, ranges: InnerRanges) -> Result<()> {
    rustix::process::setsid().context("the keeper is started by `muster up`, not by hand")?;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let cgroup = delegated_cgroup();
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS).context(FORBIDDEN)?;
    writeln!(io::stdout())?;
    io::stdin().read_exact(&mut [0])?;

    if let Some(cgroup) = cgroup {
        rustix::mount::mount_bind(cgroup, CGROUPS).context(FORBIDDEN)?;
    }
    leave_a_thread_behind()?;
    unshare(UnshareFlags::NEWNET).context(FORBIDDEN)?;
    fs::write(path.join(RESOLV_CONF), uplink::resolv_conf(""))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let helper = outside(uplink::start()).await?;
        let folder = File::open(path)?;
        _ = fs::remove_file(socket_path(&folder));
        let listener = UnixListener::bind(socket_path(&folder))?;
        writeln!(io::stdout())?;
        tokio::spawn(outside(uplink::keep_up(helper)));
        serve(listener, ranges).await
    })
}

/// The highest version 2 group above this process that the user may manage, such as systemd's `user@1000.service`.
fn delegated_cgroup() -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(CGROUPS).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let is_ours = |group: &&Path| access(group.join("cgroup.subtree_control"), Access::WRITE_OK).is_ok();
    own.ancestors().take_while(is_ours).last().map(Into::into)
}

async fn serve(listener: UnixListener, ranges: InnerRanges) -> Result<()> {
    let mut relays = BTreeMap::new();
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            tokio::time::sleep(relay::PAUSE).await;
            continue;
        };
        let mut request = Vec::new();
        _ = (&mut caller).take(1024).read_to_end(&mut request).await;
        let done = match serde_json::from_slice(&request) {
            Ok(Request::Open(port)) => match relays.entry(port) {
                Entry::Vacant(place) => relay::open(port, ranges).await.map(|relay| _ = place.insert(relay)),
                Entry::Occupied(_) => Ok(()),
            },
            Ok(Request::Close(port)) => {
                if let Some(relay) = relays.remove(&port) {
                    relay.abort();
                    _ = relay.await;
                }
                Ok(())
            }
            Ok(Request::ShowsClients) => Ok(()),
            Ok(Request::End) => {
                _ = caller.write_all(b"0").await;
                // The caller learns of the end when its connection closes, which the exit does.
                std::process::exit(0)
            }
            Err(_) => Err(Errno::INVAL.into()),
        };
        let code = done.err().map_or(0, |error| error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()));
        _ = caller.write_all(code.to_string().as_bytes()).await;
    }
}
