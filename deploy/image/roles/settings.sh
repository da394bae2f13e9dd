# shellcheck shell=bash disable=SC2034
# What all roles share: the compose file's variables, and the folders of its volumes.

state=/var/lib/gradsync
MODE=${MODE,,}

die() {
  echo "gradsync: $1" >&2
  exit 2
}

# Prints LINK as gradsync writes a rate, or nothing if it is unset. tc must not read it as given:
# it takes Mbps for megabytes.
link_rate() {
  [[ -n $LINK ]] || return 0
  local pattern='^([0-9]*\.?[0-9]+)([kKmMgGtT])(.*)$' bits_per_unit=
  if [[ ${LINK// /} =~ $pattern ]]; then
    case ${BASH_REMATCH[3]%/s} in
      "" | b | bps | [bB]it | [bB]its | BIT | b[eE]) bits_per_unit=1 ;;
      B | Bps | [bB]yte | [bB]ytes) bits_per_unit=8 ;;
    esac
  fi
  [[ -n $bits_per_unit ]] ||
    die "LINK=$LINK is not a rate; write it like 10gbit, 2.5Gb/s or 100MB/s"
  awk -v number="${BASH_REMATCH[1]}" -v prefix="${BASH_REMATCH[2],}" -v bits="$bits_per_unit" '
    BEGIN {
      rate = number * bits * 1000 ^ index("kmgt", prefix)
      if (rate < 1e6 || rate > 1e12) exit 1
      if (rate < 1e9) printf "%.10gmbit\n", rate / 1e6
      else printf "%.10ggbit\n", rate / 1e9
    }' || die "LINK=$LINK is not from 1mbit to 1tbit"
}

# Prints a folder under /results that no earlier start has used.
new_result_folder() {
  echo "/results/$(date --utc +%Y%m%d-%H%M%S)-$1"
}

# The flags that training and a comparison have in common. Containers are separate hosts, so no
# mode may find a way round the links.
read -ra job_flags <<<"--transport tcp ${MODEL:+--model $MODEL} $FLAGS"
