# shellcheck shell=bash source-path=SCRIPTDIR
# What the two roles that start jobs on the hosts share.
source "${0%/*}/settings.sh"

# Prints the names of a compose service's containers, which outlast their addresses.
containers_of() {
  getent ahostsv4 "$1" | awk '$2 == "STREAM" { print $1 }' | xargs getent hosts |
    awk '{ sub(/\..*/, "", $2); print $2 }' | sort --version-sort ||
    die "no container of the service '$1' is running"
}

write_hostfile() {
  containers_of worker
  ((SERVERS == 0)) || containers_of server | sed 's/$/ role=server/'
} >"$1"

# launch SERVICE ARGS... runs `gradsync ARGS` on the hosts, as the compose service SERVICE.
launch() {
  local service=$1 lock=$state/launcher/lock rate
  shift
  rate=$(link_rate)

  # Two jobs would disturb each other's figures.
  exec 9>>"$lock"
  flock --nonblock 9 || die "the hosts are in use. First run: docker compose stop $(<"$lock")"
  echo "$service" >"$lock"
  write_hostfile /tmp/hostfile

  # Prometheus watches this file. gradsync does not know the links' rate, so the target has it.
  target=$state/launcher/target.json
  trap 'rm -f "$target"' EXIT
  printf '[{"targets": ["%s:9420"], "labels": {"link": "%s"}}]\n' "$service" "$rate" >"$target.new"
  mv "$target.new" "$target"

  gradsync "$@" --hostfile /tmp/hostfile --metrics-listen 0.0.0.0:9420 &
  trap 'kill $!' INT TERM
  # A signal ends the first wait.
  wait $! || wait $!
}
