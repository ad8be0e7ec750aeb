# shellcheck shell=bash
# Tells Lua and Open MPI where the bundle's files are. Its libraries are found by a path inside its
# programs, so the host's programs never load them.
files=${BASH_SOURCE[0]%/*}
if [[ $files == *[:\;?]* ]]; then
    echo "luatrain: search paths cannot hold ${files%/*}. Move it to a path without : ; or ?" >&2
    exit 2
fi

export LUA_PATH="$files/share/lua/5.1/?.lua;$files/share/lua/5.1/?/init.lua;${LUA_PATH:-;}"
export LUA_CPATH="$files/lib/lua/5.1/?.so;${LUA_CPATH:-;}"

export OPAL_PREFIX=$files/openmpi OPAL_SYSCONFDIR=$files/openmpi
export OPAL_PKGLIBDIR=$files/openmpi/components OPAL_PKGDATADIR=$files/openmpi/help
export PMIX_PREFIX=$files/openmpi PMIX_SYSCONFDIR=$files/openmpi
export PMIX_PKGLIBDIR=$files/openmpi/pmix PMIX_PKGDATADIR=$files/openmpi/pmix-help
export HWLOC_PLUGINS_PATH=$files/openmpi/no-plugins # the host's are for its own hwloc
