//! Images, containers, cgroups, volumes and logs on Linux.
