# shellcheck shell=bash
# Makes OCI images out of Debian's packages, with no container engine.

# debian_layer PACKAGE...: prints the path of a tar file of those packages and all that they need. It is kept for a week,
# after which the next one has Debian's newer fixes.
debian_layer() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache}/clmux/layers layer
  layer=$cache/$(sha256sum <<< "$*" | cut -c 1-16).tar
  if [[ -z $(find "$layer" -mtime -7 2> /dev/null) ]]; then
    mkdir -p -- "$cache"
    mmdebstrap --quiet --variant=extract --format=tar --include="$*" bookworm "$layer.new" >&2 || return
    mv -- "$layer.new" "$layer"
  fi
  echo "$layer"
}

# add_blob DIRECTORY FILE TYPE: prints its descriptor.
add_blob() {
  local digest
  digest=$(openssl dgst -sha256 -r "$2" | cut -d ' ' -f 1)
  ln -sf -- "$(realpath -- "$2")" "$1/blobs/sha256/$digest"
  jq --null-input --arg type "application/vnd.oci.image.$3" --arg digest "sha256:$digest" \
    --argjson size "$(stat --format %s -- "$2")" '{mediaType: $type, $digest, $size}'
}

# write_image ARCHIVE NAME COMMAND LAYER...
write_image() (
  work=$(mktemp -d)
  trap 'rm -rf -- "$work"' EXIT
  mkdir -p "$work/blobs/sha256"
  for layer in "${@:4}"; do add_blob "$work" "$layer" layer.v1.tar; done > "$work/layers"
  jq --slurp --arg architecture "$(dpkg --print-architecture)" --arg command "$3" '{$architecture, os: "linux",
    config: {Env: ["PATH=/usr/local/bin:/usr/bin:/bin"], Cmd: ($command | split(" "))},
    rootfs: {type: "layers", diff_ids: map(.digest)}}' "$work/layers" > "$work/config"
  add_blob "$work" "$work/config" config.v1+json | jq --slurpfile layers "$work/layers" \
    '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: ., $layers}' > "$work/manifest"
  add_blob "$work" "$work/manifest" manifest.v1+json | jq --arg name "$2" '{schemaVersion: 2, manifests: [. + {annotations:
    {"io.containerd.image.name": $name, "org.opencontainers.image.ref.name": ($name | sub(".*:"; ""))}}]}' > "$work/index.json"
  echo '{"imageLayoutVersion": "1.0.0"}' > "$work/oci-layout"
  tar --create --file "$1" --dereference --directory "$work" oci-layout index.json blobs
)
