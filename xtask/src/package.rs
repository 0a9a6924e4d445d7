//! The release archive and the Debian package. Both hold the same files, under different prefixes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{fresh_folder, install, output, project};

/// Unpacks into `/usr/local` with `--strip-components=1`.
pub fn archive(binary: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("muster-{}-linux-{}", version(binary)?, std::env::consts::ARCH);
    let (stage, file) = (fresh_folder(out.join(&name))?, out.join(format!("{name}.tar.gz")));
    lay_out(binary, &stage, "/usr/local", "site-functions")?;
    install(&project().join("packaging/default"), &stage.join("share/doc/muster/default"), "644")?;
    let flags = ["--owner=0", "--group=0", "--mode=u+rw,go=rX", "--sort=name", "-czf"];
    output(Command::new("tar").current_dir(out).args(flags).arg(&file).arg(name))?;
    fs::remove_dir_all(stage)?;
    Ok(file)
}

pub fn deb(binary: &Path, out: &Path) -> Result<PathBuf> {
    // To dpkg, a tilde is what marks a version before its release.
    let version = version(binary)?.replace('-', "~");
    let architecture = output(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    let (stage, sources) = (fresh_folder(out.join("deb"))?, project().join("packaging"));
    lay_out(binary, &stage.join("usr"), "/usr", "vendor-completions")?;
    install(&sources.join("default"), &stage.join("etc/default/muster"), "644")?;
    for script in ["postinst", "prerm", "postrm"] {
        install(&sources.join("debian").join(script), &stage.join("DEBIAN").join(script), "755")?;
    }
    let control = fs::read_to_string(sources.join("debian/control"))?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@GLIBC@", &newest_glibc(&fs::read(binary)?))
        .replace("@KIB@", &(fs::metadata(binary)?.len() / 1024).to_string());
    fs::write(stage.join("DEBIAN/control"), control)?;
    fs::write(stage.join("DEBIAN/conffiles"), "/etc/default/muster\n")?;
    output(Command::new("chmod").args(["-R", "go=rX"]).arg(&stage))?;
    let file = out.join(format!("muster_{version}_{architecture}.deb"));
    output(Command::new("dpkg-deb").args(["--root-owner-group", "-Zzstd", "--build"]).args([&stage, &file]))?;
    fs::remove_dir_all(stage)?;
    Ok(file)
}

fn version(binary: &Path) -> Result<String> {
    let line = output(Command::new(binary).arg("--version"))?;
    line.trim().strip_prefix("muster ").map(String::from).context("that binary is not muster")
}

/// The highest symbol version, such as `GLIBC_2.34`, that the binary names.
fn newest_glibc(binary: &[u8]) -> String {
    let minor = |text: &[u8]| str::from_utf8(text.strip_prefix(b"GLIBC_2.")?).ok()?.parse::<u32>().ok();
    format!("2.{}", binary.split(|byte| *byte == 0).filter_map(minor).max().unwrap_or(0))
}

fn lay_out(binary: &Path, stage: &Path, prefix: &str, zsh_folder: &str) -> Result<()> {
    install(binary, &stage.join("bin/muster"), "755")?;
    install(&project().join("LICENSE"), &stage.join("share/doc/muster/copyright"), "644")?;
    install(&project().join("examples/hello.yaml"), &stage.join("share/doc/muster/examples/hello.yaml"), "644")?;
    let write = |path: &str, text: String| {
        let path = stage.join(path);
        fs::create_dir_all(path.parent().unwrap_or(stage)).and_then(|()| fs::write(path, text))
    };
    for unit in ["muster.service", "muster-pods.service"] {
        let text = fs::read_to_string(project().join("packaging").join(unit))?;
        write(&format!("lib/systemd/system/{unit}"), text.replace("/usr/bin/", &format!("{prefix}/bin/")))?;
    }
    let zsh = format!("share/zsh/{zsh_folder}/_muster");
    let completions = [
        ("bash", "share/bash-completion/completions/muster"),
        ("fish", "share/fish/vendor_completions.d/muster.fish"),
        ("zsh", &zsh),
    ];
    for (shell, path) in completions {
        write(path, output(Command::new(binary).args(["completions", shell]))?)?;
    }
    Ok(())
}
