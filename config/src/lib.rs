//! Pure logic: manifests in, Ignition out.
