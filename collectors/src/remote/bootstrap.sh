# shellcheck shell=sh
# Starts the agent on a host, after receiving it if the host has no copy of this build.
# Arguments: where the caller's copy is, who owns it, its build, its length and its processor.
path=$1 owner=$2 build=$3 length=$4 machine=$5

say() { printf '{%s:%s}\n' mpiwhy "$*"; }
fail() { echo "$*" >&2; exit 1; }
trap 'say ended' EXIT

is_this_build() { [ "$("$1" agent --build </dev/null 2>/dev/null)" = "$build" ]; }

# Leaves an empty file without a name open: for reading as 3, and for writing as 4.
open_private_file() {
    for folder in "$TMPDIR" /tmp /dev/shm /var/tmp "$XDG_RUNTIME_DIR" "$HOME"; do
        [ -d "$folder" ] || continue
        file=$(mktemp "$folder/mpiwhy.XXXXXXXX" 2>/dev/null) || continue
        # The test fails on a file system that is mounted noexec.
        if chmod 700 "$file" && [ -x "$file" ]; then
            exec 3<"$file"
            exec 4>"$file"
            rm -f "$file"
            return 0
        fi
        rm -f "$file"
    done
    return 1
}

# On another host the same path may be someone else's, as under /tmp.
if [ -n "$(find "$path" -prune -user "$owner" 2>/dev/null)" ] && is_this_build "$path"; then
    agent=$path
elif is_this_build mpiwhy; then
    agent=mpiwhy
else
    agent=
fi

if [ -n "$agent" ]; then
    exec 4>/dev/null
    say has "$SLURMD_NODENAME"
else
    say lacks "$SLURMD_NODENAME"
    [ "$(uname -m)" = "$machine" ] || fail "its processor is $(uname -m), not $machine"
    open_private_file || fail "it has no temporary folder that allows running a program"
fi

# srun sends the copy to every host if one needs it.
read -r order || exit
if [ "$order" = receive ]; then head -c "$length" >&4 || exit; fi
exec 4>&-
if [ -z "$agent" ]; then
    agent=/proc/self/fd/3
    [ "$(wc -c <"$agent")" -eq "$length" ] || fail "the agent arrived incomplete"
fi
"$agent" agent
