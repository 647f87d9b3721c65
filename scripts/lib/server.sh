# shellcheck shell=bash
# What the scripts that provide a throwaway server share. Works with the bash 3.2 of macOS.

# shellcheck disable=SC2034 # for the scripts that source this
cache=${XDG_CACHE_HOME:-$HOME/.cache}/omnibox

say() { echo "${0##*/}: $*" >&2; }

die() {
    say "$@"
    exit 1
}

# Runs a command as the user that servers run as. PostgreSQL refuses root.
unprivileged() (
    cd /
    if ((EUID != 0)); then
        "$@"
    elif command -v setpriv >/dev/null; then
        setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups -- "$@"
    else
        sudo -u nobody -- "$@"
    fi
)

# Makes the folder $work. However this script ends, its `stop_server` is called and the folder removed.
make_work_folder() {
    work=$(mktemp -d "${TMPDIR:-/tmp}/omnibox.XXXXXX")
    # No trap sees SIGKILL, so a watcher in a process group of its own stands in.
    set -m
    (
        while kill -0 $$; do sleep 1; done
        clean_up
    ) </dev/null >/dev/null 2>&1 &
    watcher=$!
    set +m
    disown
    trap 'trap "" HUP INT TERM; clean_up; kill -- "-$watcher" 2>/dev/null || true' EXIT
    trap 'interrupted 129' HUP
    trap 'interrupted 130' INT
    trap 'interrupted 143' TERM
}

clean_up() {
    stop_server >/dev/null 2>&1 || true
    rm -rf "$work"
}

interrupted() {
    if [[ -n ${child:-} ]] && kill "$child" 2>/dev/null; then wait "$child" || true; fi
    exit "$1"
}

# Calls this script's `start_server` with a new $port until it binds one; only binding proves a port free.
# The server logs to $work/log.
start_on_free_port() {
    for _ in {1..20}; do
        # Below the range that outgoing connections draw from.
        port=$((20000 + RANDOM % 12000))
        rm -f "$work/log"
        if start_server; then return; fi
        grep -Eqs 'already in use|AddrInUse' "$work/log" || break
    done
    cat "$work/log" >&2 || true
    die "the server did not start; its log is above"
}

# Runs the user's command. It is a background job, because bash holds traps back during a foreground one.
supervise() {
    (
        trap - INT QUIT
        exec "$@"
    ) <&0 &
    child=$!
    wait "$child"
}

# Prints a class path with the jars that a pom.xml depends on. Maven fetches them once for each version of that file.
jars_of() {
    local jars attempt
    jars=$cache/jars-$(cksum <"$1" | cut -d ' ' -f 1)
    if [[ ! -d $jars ]]; then
        command -v mvn >/dev/null || die "Maven is not installed"
        say "getting the jars of $1 into $jars"
        mkdir -p "$cache"
        attempt=$(mktemp -d "$jars.XXXXXX")
        if ! mvn --batch-mode --quiet --file "$1" -DoutputDirectory="$attempt" \
            org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies >&2; then
            rm -rf "$attempt"
            die "Maven could not get them"
        fi
        if [[ -d $jars ]]; then rm -rf "$attempt"; else mv "$attempt" "$jars"; fi
    fi
    echo "$jars/*"
}

# Runs a Cargo subcommand, and prints what it has built, as JSON.
artifacts_of() { cargo "$1" --message-format json-render-diagnostics "${@:2}"; }

# Prints the path of each program among the artifacts on its input.
programs() { sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'; }

programs_of() { artifacts_of "$@" | programs; }

# Runs a Cargo subcommand that links nothing, and so need not spend minutes on building librdkafka.
cargo_without_librdkafka() {
    cargo "$1" --config "target.$(rustc --print host-tuple).rdkafka.rustc-link-lib=[]" "${@:2}"
}
