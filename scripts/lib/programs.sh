# shellcheck shell=bash
# What the scripts that find or fetch a server's programs share. Each defines `usable`, which judges a folder of them.
# shellcheck source=scripts/lib/server.sh
source "$(dirname "${BASH_SOURCE[0]}")/server.sh"

# Root's servers run as nobody, who usually cannot enter root's home.
shared_cache=/var/cache/omnibox

# Prints the first of these folders that is usable, and exits.
finish_with_any() {
    local bin
    for bin; do
        if usable "$bin"; then
            echo "$bin"
            exit
        fi
    done
}

# finish_with_cached NAME FETCHER...
# Like finish_with_any, for the cache's folder of this name. The first fetcher that can fills it, if need be.
finish_with_cached() {
    local fetch
    finish_with_any {"$cache","$shared_cache"}/"$1"/bin

    umask 022
    mkdir -p "$cache"
    if ! unprivileged test -x "$cache"; then
        cache=$shared_cache
        mkdir -p "$cache"
    fi
    say "getting $1 into $cache"
    attempt=$cache/$1-$$-$RANDOM
    trap 'rm -rf "${attempt:-}"' EXIT
    for fetch in "${@:2}"; do
        if "$fetch" "$attempt" >&2 && usable "$attempt/bin"; then
            # The programs cannot be moved, so a link marks them as complete.
            ln -sfn "$attempt" "$cache/$1"
            attempt=
            echo "$cache/$1/bin"
            exit
        fi
        rm -rf "$attempt"
    done
}

# prepare_apt FOLDER [OPTION]...
# Sets $apt to options that give apt lists of its own, so that it needs neither root nor an earlier `apt-get update`.
prepare_apt() {
    apt=(-o "Dir::State::Lists=$1/apt/lists" -o "Dir::Cache=$1/apt" -o Debug::NoLocking=1 "${@:2}")
    mkdir -p "$1/apt/lists/partial" "$1/bin" || return
    # As root, apt downloads under this user.
    if ((EUID == 0)); then chown _apt "$1/apt"; fi
    apt-get -qq "${apt[@]}" update
}

# Prints the libraries that apt would install with a package.
libraries_of() {
    apt-get -qq "${apt[@]}" install --simulate --no-install-recommends "$1" |
        awk '$1 == "Inst" && $2 ~ /^lib|^zlib/ && $2 !~ /perl/ { print $2 }'
}

# unpack FOLDER PACKAGE...
# Puts their files under FOLDER/root, and sets $library_path to the libraries there.
unpack() {
    local package folder
    (cd "$1/apt" && apt-get -qq "${apt[@]}" download "${@:2}") || return
    for package in "$1"/apt/*.deb; do dpkg-deb --extract "$package" "$1/root" || return; done
    rm -rf "$1/apt"
    library_path=
    for folder in "$1"/root/{usr/,}lib/*-linux-*; do
        if [[ -d $folder ]]; then library_path+=${library_path:+:}$folder; fi
    done
}

# wrap FILE COMMAND...
# Writes a program that runs this command.
wrap() {
    printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"$1" && chmod +x "$1"
}
