# shellcheck shell=bash
# Sourced by the scripts, from the top of the checkout: finds or installs what they need, and builds.

# Debian's python3-* packages are for the system's interpreter, which may not be first on PATH.
PYTHON=${PYTHON:-/usr/bin/python3}
PATH=$PATH:/usr/sbin

# Prints, for one purpose, each Debian package and how to tell on any system that it is there.
requirements() {
    case $1 in
    build) cat <<'END' ;;
cmake                   program cmake
make                    program make
gcc                     program cc
libc6-dev               header  stdio.h
libxxhash-dev           header  xxhash.h
libssl-dev              header  openssl/ssl.h
libsqlite3-dev          header  sqlite3.h
libuv1-dev              header  uv.h
zlib1g-dev              header  zlib.h
libbz2-dev              header  bzlib.h
liblzma-dev             header  lzma.h
libzstd-dev             header  zstd.h
END
    redis) cat <<'END' ;;
redis-server            program redis-server
END
    test) cat <<'END' ;;
libcmocka-dev           header  cmocka.h
nutcracker              program nutcracker
openssl                 program openssl
g++                     program c++
pkgconf                 program pkg-config
zsh                     program zsh
zstd                    program zstd
prometheus              program promtool
systemd                 program systemd-analyze
dpkg-dev                program dpkg-shlibdeps
file                    program file
util-linux              program setpriv
python3-pytest          module  pytest
python3-pytest-xdist    module  xdist
python3-pytest-timeout  module  pytest_timeout
python3-redis           module  redis
python3-xxhash          module  xxhash
python3-scrapy          module  scrapy
redis-tools             program redis-cli
nodejs                  program node
node-redis              node    redis
mariadb-server-core     program mariadbd
mariadb-client-core     program mariadb
python3-dev             python  Python.h
python3-libtorrent      module  libtorrent
iproute2                program ip
default-jdk-headless    program javac
junit4                  file    /usr/share/java/junit4.jar
END
    packages) cat <<'END' ;;
git                     program git
python3-venv            module  ensurepip
python3-wheel-whl       glob    /usr/share/python-wheels/wheel-*
mypy                    module  mypy
END
    bench) cat <<'END' ;;
libhiredis-dev          header  hiredis/hiredis.h
libbloom-dev            header  bloom.h
jq                      program jq
python3-redis           module  redis
python3-dev             python  Python.h
default-jdk-headless    program javac
END
    cross) cat <<'END' ;;
gcc-aarch64-linux-gnu   program aarch64-linux-gnu-gcc
libc6-dev-arm64-cross   file    /usr/aarch64-linux-gnu/lib/libc.a
qemu-user               program qemu-aarch64
END
    clang) cat <<'END' ;;
clang                   program clang
END
    fuzz) cat <<'END' ;;
libclang-rt-dev         runtime fuzzer
END
    lint) cat <<'END' ;;
git                     program git
clang-format            program clang-format
clang-tidy              program clang-tidy
libmariadb-dev          header  mariadb/mysql.h
shellcheck              program shellcheck
flake8                  module  flake8
mypy                    module  mypy
checkstyle              program checkstyle
lua-check               program luacheck
END
    esac
}

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$0: $*"
    exit 1
}

is_present() {
    local kind=$1 name=$2
    case $kind in
    program) command -v "$name" ;;
    file) [[ -e $name ]] ;;
    glob) compgen -G "$name" ;;
    python) [[ -e $("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')/$name ]] ;;
    header) cc -E -include "$name" -x c /dev/null ;;
    module) "$PYTHON" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))' \
        "$name" ;;
    node) NODE_PATH=/usr/share/nodejs:${NODE_PATH:-} node -e 'require(process.argv[1])' "$name" ;;
    runtime) compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.$name*" ;;
    esac
} >/dev/null 2>&1

# Prints the package and the missing thing, for each requirement of these purposes that is not met.
missing() {
    local purpose package kind name
    for purpose in "$@"; do
        while read -r package kind name; do
            is_present "$kind" "$name" || echo "$package $kind $name"
        done <<<"$(requirements "$purpose")"
    done
}

install_packages() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, run: apt-get install $*"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing missing packages: $*"
    if [[ " $* " == *" redis-server "* || " $* " == *" prometheus "* ]]; then
        say "(A server's package may start a service of its own. These scripts never use it.)"
    fi
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update || say "The package lists were not all updated; trying with those at hand."
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null || die "could not install: $*"
}

# require PURPOSE...
require() {
    local absent packages package kind name
    absent=$(missing "$@")
    if [[ -n $absent ]] && command -v apt-get >/dev/null; then
        mapfile -t packages <<<"$(cut -d ' ' -f 1 <<<"$absent")"
        install_packages "${packages[@]}"
        absent=$(missing "$@")
    fi
    if [[ -n $absent ]]; then
        while read -r package kind name; do
            say "Missing: the $kind $name (Debian's package is $package)"
        done <<<"$absent"
        die "install what is missing, and run this again"
    fi
}

# use_server NAME MAJOR: has the tests start that version of conda-forge's package and program NAME.
use_server() {
    local prefix=$PWD/build-servers/$1-$2
    export SEEN_SERVER=$prefix/bin/$1
    if [[ ! -x $SEEN_SERVER ]]; then
        is_present program micromamba || die "install micromamba, which is needed to get $1 $2"
        say "Installing $1 $2 in build-servers/ ..."
        micromamba create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "$1=$2" >/dev/null || die "could not install $1 $2"
    fi
    [[ $("$SEEN_SERVER" --version) == *" v=$2."* ]] || die "$SEEN_SERVER is not version $2"
}

# configure FOLDER [CMAKE OPTION...]
configure() {
    cmake -S . -B "$@" -DPython3_EXECUTABLE="$(command -v "$PYTHON")" --no-warn-unused-cli >/dev/null
}

# build FOLDER [CMAKE OPTION...]; $TARGET narrows it. Progress shows only if it fails.
build() {
    local log
    say "Building in $1/ ..."
    configure "$@"
    if ! log=$(cmake --build "$1" --parallel "$(nproc)" --target "${TARGET:-all}"); then
        say "$log"
        die "the build failed"
    fi
}
