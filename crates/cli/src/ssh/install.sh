# Runs on a host, in /bin/sh: finds the launcher's railcheck or takes a copy, and becomes it.
# The launcher sets mark, system, version, digest, size and max_silence before it. It is one
# compound command, so the shell has read all of it before the launcher sends anything else.
{
    say() {
        printf '\n%s %s\n' "$mark" "$*"
    }

    ask() {
        "$1" ssh-host "$2" </dev/null 2>&1
    }

    serve() {
        say serving
        exec "$1" ssh-host serve "$max_silence"
    }

    has_size() {
        [ -x "$1" ] && [ "$(wc -c <"$1")" -eq "$size" ]
    }

    # A shared home may hold a copy that only other hosts can run.
    serve_if_whole() {
        has_size "$1" && [ "$(ask "$1" version)" = "$version" ] && serve "$1"
    }

    # Anyone can make a folder of this name.
    is_own_spare() {
        [ -d "$spare" ] && [ ! -h "$spare" ] && [ -O "$spare" ]
    }

    serve_a_copy() {
        serve_if_whole "$cache/$digest/railcheck"
        spare=${TMPDIR:-/tmp}/railcheck-$(id -u)
        is_own_spare && serve_if_whole "$spare/$digest/railcheck"
    }

    # Reads the whole binary even when the disk is full.
    receive() {
        head -c "$size" | { cat >"$1" || { cat >/dev/null && false; }; }
    }

    # Other hosts may be doing the same in a shared folder. A link never replaces a file that one
    # of them runs, which NFS would take away from under it.
    publish() {
        ln "$1" "$2" 2>/dev/null || cmp -s "$1" "$2" || mv -f "$1" "$2"
    }

    copy_to() {
        if ! new=$({ umask 077 && mkdir -p "$1" && mktemp "$1/new.XXXXXX"; } 2>&1); then
            say fault "$new"
            return
        fi
        if ! chmod 700 "$new" || [ ! -x "$new" ]; then
            fault="no program may run in ${1%/*} (noexec)"
        elif say send && ! fault=$(receive "$new" 2>&1); then
            fault="cannot write to ${1%/*}: ${fault##*: }"
        elif ! has_size "$new"; then
            fault="the copy was cut short"
        elif fault=$(ask "$new" digest) && [ "$fault" = "$digest" ]; then
            fault=$(publish "$new" "$1/railcheck" 2>&1)
        else
            fault="the copy does not run there: ${fault##*"$new: "}"
            cannot_run=yes
        fi
        rm -f "$new"
        serve_if_whole "$1/railcheck"
        say fault "$fault"
    }

    cache=${XDG_CACHE_HOME:-$HOME/.cache}/railcheck/bin
    installed=$(PATH=$PATH:$HOME/.local/bin:$HOME/.cargo/bin && command -v railcheck)
    found=$(uname -sm)
    if [ "$found" = "$system" ]; then
        serve_a_copy
        has_size "$installed" && [ "$(ask "$installed" digest)" = "$digest" ] && serve "$installed"
        # One host copies first, in case all share a home.
        say lacking
        read -r _ || exit
        serve_a_copy
        cannot_run=
        copy_to "$cache/$digest"
        if [ -z "$cannot_run" ]; then
            mkdir -m 700 "$spare" 2>/dev/null
            is_own_spare && copy_to "$spare/$digest"
        fi
    else
        say fault "it is $found, and this railcheck is for $system"
    fi
    # Another build of this release will do where this one cannot.
    [ -x "$installed" ] && [ "$(ask "$installed" version)" = "$version" ] && serve "$installed"
    say failed
    exit 1
}
