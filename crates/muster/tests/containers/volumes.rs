use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use muster_runtime::*;
use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};

use crate::node::*;

fn with_mounts(script: &str, mounts: impl IntoIterator<Item = Mount>) -> ContainerSpec {
    let mut spec = shell("a", script);
    spec.mounts.extend(mounts);
    spec
}

fn files(entries: &[(&str, &str)]) -> Vec<File> {
    entries
        .iter()
        .map(|&(path, text)| File { path: path.into(), content: text.into(), mode: 0o400, owner: None })
        .collect()
}

#[test]
fn a_file_set_changes_as_a_whole_but_not_under_a_sub_path() {
    with_node(async |node| {
        let write = async |entries| node.runtime.volumes().file_set("pod", "config", files(entries), Some(7)).await;
        let source = write(&[("mode", "old\n"), ("dropped", "")]).await.unwrap();
        let scratch = node.runtime.volumes().empty_dir("pod", "scratch", Medium::Disk, None).await.unwrap();
        let mounts = [
            mount(scratch, "/config/inner"),
            Mount { read_only: true, ..mount(&source, "/config") },
            Mount { sub_path: "mode".into(), ..mount(&source, "/etc/mode") },
        ];
        let id = node.start(with_mounts(IDLE, mounts)).await.id;
        let new = [("mode", "new\n"), ("db/pass", "")];
        write(&new).await.unwrap();
        let script = "cd /config; ls; cat mode /etc/mode; stat -Lc '%a %g' db/pass; touch inner/ok; touch no 2>&1 | grep -c Read-only";
        assert_eq!(node.exec(&id, script).await, "db\ninner\nmode\nnew\nold\n440 7\n1\n");

        let version = fs::read_link(source.join("..data")).unwrap();
        write(&new).await.unwrap();
        for bad in [&[("../up", "")], &[("/root", "")], &[("..data", "")], &[("", "")]] {
            assert!(write(bad).await.is_err());
        }
        assert_eq!(fs::read_link(source.join("..data")).unwrap(), version);
    });
}

#[test]
fn no_link_leads_out_of_a_volume_or_the_root() {
    with_node(async |node| {
        let volume = node.runtime.volumes().empty_dir("pod", "v", Medium::Disk, Some(7)).await.unwrap();
        symlink(&node.scratch, volume.join("absolute")).unwrap();
        symlink("../..", volume.join("relative")).unwrap();
        for sub_path in ["absolute", "absolute/new", "relative", "../v", "/etc"] {
            let escaping = Mount { sub_path: sub_path.into(), ..mount(&volume, "/v") };
            let (kind, message) = node.refusal(with_mounts("true", [escaping])).await;
            assert!(kind == ErrorKind::Config && message.contains("leads out"), "{message}");
        }
        let inside = Mount { sub_path: "made/here".into(), ..mount(&volume, "/v/absolute/point") };
        let script = "touch /v/absolute/point/file; stat -c '%a %g' /v/made/here";
        assert_eq!(node.output_of(with_mounts(script, [mount(&volume, "/v"), inside])).await, "2777 7\n");
        assert_eq!(fs::read_dir(&node.scratch).unwrap().count(), 0);
        assert!(node.refusal(with_mounts("true", [mount(&volume, "/usr/..")])).await.1.contains("root"));
    });
}

#[test]
fn host_paths_are_checked_and_a_group_is_given_only_what_is_inside() {
    with_node(async |node| {
        let (volumes, folder, outside) =
            (node.runtime.volumes(), node.scratch.join("a/b"), node.scratch.join("outside"));
        assert!(volumes.host_path(&folder, HostPathKind::Directory).await.is_err());
        volumes.host_path(&folder, HostPathKind::DirectoryOrCreate).await.unwrap();
        assert!(
            volumes.host_path(&folder, HostPathKind::FileOrCreate).await.unwrap_err().message.contains("not a file")
        );
        for file in [&outside, &folder.join("file")] {
            volumes.host_path(file, HostPathKind::FileOrCreate).await.unwrap();
        }
        symlink(&outside, folder.join("link")).unwrap();
        volumes.give_to_group(&folder, 7, true).await.unwrap();
        let groups = [folder.join("file"), folder, outside].map(|path| fs::metadata(path).unwrap().gid());
        assert_eq!(groups, [7, 7, 0]);
    });
}

#[test]
fn mounts_propagate_only_as_asked() {
    with_node(async |node| {
        let tmpfs = |path| rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), None).unwrap();
        let shared =
            node.runtime.volumes().empty_dir("pod", "v", Medium::Memory { size_bytes: None }, None).await.unwrap();
        rustix::mount::mount_change(&shared, MountPropagationFlags::SHARED).unwrap();
        let ways = [
            ("/none", Propagation::None),
            ("/in", Propagation::HostToContainer),
            ("/both", Propagation::Bidirectional),
        ];
        let mut spec =
            with_mounts(IDLE, ways.map(|(target, propagation)| Mount { propagation, ..mount(&shared, target) }));
        spec.security.privileged = true;
        let id = node.start(spec).await.id;
        fs::create_dir(shared.join("late")).unwrap();
        tmpfs(shared.join("late"));
        fs::write(shared.join("late/file"), "").unwrap();
        let script = "ls /*/late/file; for way in in both; do mkdir /$way/$way; mount -t tmpfs none /$way/$way; touch /$way/$way/file; done";
        assert_eq!(node.exec(&id, script).await, "/both/late/file\n/in/late/file\n");
        assert_eq!([shared.join("in/file").exists(), shared.join("both/file").exists()], [false, true]);
    });
}

#[test]
fn an_images_own_volume_stays_writable_under_a_read_only_root() {
    with_node(async |node| {
        let mut spec = shell("a", "touch /var/data/file && ! touch /var/file 2>/dev/null && ls /var/data");
        spec.image.config.volumes = words(&["/var/data"]);
        spec.security.read_only_root = true;
        assert_eq!(node.output_of(spec).await, "file\n");
    });
}

#[test]
fn an_image_of_three_hundred_layers_is_mounted_in_order() {
    with_node(async |node| {
        let mut spec = shell("a", "ls /each | wc -l; cat /top");
        for index in 0..300 {
            let layer = node.data_dir.join(format!("images/layers/{index:064}"));
            fs::create_dir_all(layer.join(format!("root/each/{index}"))).unwrap();
            fs::write(layer.join("root/top"), index.to_string()).unwrap();
            fs::write(layer.join("facts"), format!(r#"{{"size_bytes": 0, "hides_lower": {}}}"#, index == 10)).unwrap();
            spec.image.layers.push(format!("sha256:{index:064}"));
        }
        assert_eq!(node.output_of(spec).await, "290\n299");
    });
}

#[test]
fn folders_of_any_depth_are_measured_and_removed_and_other_pods_go_on() {
    with_node(async |node| {
        // A disk can take a minute over this many folders.
        rustix::mount::mount("tmpfs", node.data_dir.join("runtime/pods"), "tmpfs", MountFlags::empty(), None).unwrap();
        let other = node.start(shell("a", IDLE)).await.id;
        node.runtime.create_sandbox(sandbox("deep")).await.unwrap();
        let volume = node.runtime.volumes().empty_dir("deep", "v", Medium::Disk, None).await.unwrap();
        let mut folder = fs::File::open(volume).unwrap();
        for _ in 0..20_000 {
            mkdirat(&folder, "d", Mode::RWXU).unwrap();
            folder = openat(&folder, "d", OFlags::CLOEXEC, Mode::empty()).unwrap().into();
        }
        let file = openat(folder, "file", OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR).unwrap();
        let before = node.runtime.disk_usage("deep", Some("v")).await.unwrap();
        fs::File::from(file).write_all(&[1; 1 << 16]).unwrap();
        let after = node.runtime.disk_usage("deep", Some("v")).await.unwrap();

        node.runtime.remove_sandbox("deep").await.unwrap();
        assert!(!node.data_dir.join("runtime/pods/deep").exists());
        assert_eq!((node.status(&other).await.exit, after - before), (None, 1 << 16));
    });
}

#[test]
fn deleting_a_folder_spares_what_is_mounted_in_it() {
    with_node(async |node| {
        let point = node.scratch.join("a/point");
        fs::create_dir_all(&point).unwrap();
        rustix::mount::mount("tmpfs", &point, "tmpfs", MountFlags::empty(), None).unwrap();
        fs::write(point.join("file"), "").unwrap();
        assert!(muster_tree::remove(&node.scratch).is_err() && point.join("file").exists());
        rustix::mount::unmount(&point, UnmountFlags::empty()).unwrap();
    });
}

#[test]
fn an_empty_dir_is_finished_after_a_crash_and_then_keeps_the_mode_that_its_pod_gives_it() {
    with_node(async |node| {
        for (name, medium) in [("disk", Medium::Disk), ("memory", Medium::Memory { size_bytes: Some(1 << 20) })] {
            let make = async || node.runtime.volumes().empty_dir("pod", name, medium, Some(7)).await.unwrap();
            for (left, found) in [(0, 0o2777), (0o700, 0o700)] {
                fs::set_permissions(make().await, fs::Permissions::from_mode(left)).unwrap();
                assert_eq!(fs::metadata(make().await).unwrap().mode() & 0o7777, found);
            }
        }
    });
}
