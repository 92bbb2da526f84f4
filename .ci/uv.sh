# Sourced by the other scripts, once they have a scratch folder in $work. Provides uv, which installs in a third of
# pip's processor time and links each download into every environment that needs it, and sets $python.

# uv does not read pip's settings, so those that say where packages come from are passed on.
settings=$(python3 -m pip config list)
pip_setting() { sed -n "s/^[^=]*\.$1='\(.*\)'$/\1/p" <<<"$settings" | head -n 1; }
links=$(pip_setting find-links)
index=$(pip_setting index-url)
certificates=${SSL_CERT_FILE:-$(pip_setting cert)}
[ -z "$links" ] || export UV_FIND_LINKS="${links// /,}"
[ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
[ -z "$certificates" ] || export SSL_CERT_FILE="$certificates"
export UV_CACHE_DIR="${UV_CACHE_DIR:-$work/downloads}" UV_HTTP_TIMEOUT=180 UV_PYTHON_DOWNLOADS=never

if ! command -v uv >/dev/null; then
    python3 -m pip install -q --no-compile --root-user-action=ignore --target "$work/uv" uv
    PATH="$work/uv/bin:$PATH"
fi

# Most of the time goes to numba's compiler and to imports, which are Python code. A distribution builds its Python
# with profile-guided optimisation and pyenv does not, so take the system's if it is the same version. PYTHON overrides.
python=${PYTHON:-$(command -pv python3 || command -v python3)}
version='import sys; print(sys.version_info[:2])'
[ -n "${PYTHON:-}" ] || [ "$("$python" -c "$version")" = "$(python3 -c "$version")" ] || python=$(command -v python3)
