#!/bin/sh
# Usage: unpack-debs.sh FOLDER PACKAGE
# Unpacks a Debian package, and those of its dependencies that the machine lacks, into FOLDER.
# Needs no root, and keeps apt's lists and downloads away from the system's.
set -eu
root=$1
apt=$root/.apt
mkdir -p "$apt/lists/partial" "$apt/archives/partial"
cat >"$apt/config" <<CONFIG
Dir::State::lists "$apt/lists";
Dir::Cache "$apt";
Debug::NoLocking "true";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONFIG

apt-get -qq -c "$apt/config" update
apt-get -qq -c "$apt/config" install --download-only --no-install-recommends "$2"
for deb in "$apt"/archives/*.deb; do dpkg-deb --extract "$deb" "$root"; done
rm -rf "$apt"

# Links such as Java's, into /etc, must follow their targets into the folder.
find "$root" -type l -lname '/*' | while read -r link; do
  target=$root$(readlink "$link")
  if [ -e "$target" ]; then ln -sfnr "$target" "$link"; fi
done
