#include "cluster/netlink.h"

#include <net/if.h>
// After glibc's, whose definitions these would otherwise repeat.
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>

#include <algorithm>
#include <limits>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"

namespace gradsync {
namespace {

// One request. Its page of memory has room for all that is put in below.
class NetlinkRequest {
 public:
  template <typename Header>
  NetlinkRequest(int type, int flags, Header header) : message_(nlmsg_alloc_simple(type, flags)) {
    Append(header);
  }
  NetlinkRequest(const NetlinkRequest&) = delete;
  NetlinkRequest& operator=(const NetlinkRequest&) = delete;
  ~NetlinkRequest() { nlmsg_free(message_); }

  template <typename Header>
  void Append(Header header) {
    nlmsg_append(message_, &header, sizeof(header), NLMSG_ALIGNTO);
  }

  template <typename Value>
  void Put(int attribute, const Value& value) {
    nla_put(message_, attribute, sizeof(value), &value);
  }

  void PutText(int attribute, const std::string& text) {
    nla_put_string(message_, attribute, text.c_str());
  }

  void Nest(int attribute, absl::FunctionRef<void()> fill) {
    nlattr* nest = nla_nest_start(message_, attribute);
    fill();
    nla_nest_end(message_, nest);
  }

  absl::Status Send(nl_sock* socket, std::string_view what) {
    int code = nl_send_auto(socket, message_);
    if (code >= 0) code = nl_wait_for_ack(socket);
    if (code >= 0) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("cannot ", what, ": ", nl_geterror(code)));
  }

 private:
  nl_msg* message_;
};

constexpr int kCreate = NLM_F_CREATE | NLM_F_EXCL;

int IndexOf(const std::string& name) { return static_cast<int>(if_nametoindex(name.c_str())); }

}  // namespace

absl::StatusOr<Netlink> Netlink::Open() {
  const std::shared_ptr<nl_sock> socket(nl_socket_alloc(), nl_socket_free);
  if (const int code = nl_connect(socket.get(), NETLINK_ROUTE); code < 0) {
    return absl::FailedPreconditionError(absl::StrCat("cannot open netlink: ", nl_geterror(code)));
  }
  return Netlink(socket);
}

absl::Status Netlink::AddBridge(const std::string& name) {
  NetlinkRequest request(RTM_NEWLINK, kCreate, ifinfomsg{});
  request.PutText(IFLA_IFNAME, name);
  request.Nest(IFLA_LINKINFO, [&] { request.PutText(IFLA_INFO_KIND, "bridge"); });
  return request.Send(socket_.get(), "add a bridge");
}

absl::Status Netlink::AddVeth(const std::string& name, const std::string& bridge,
                              const std::string& peer, int peer_namespace_fd) {
  NetlinkRequest request(RTM_NEWLINK, kCreate, ifinfomsg{});
  request.PutText(IFLA_IFNAME, name);
  request.Put(IFLA_MASTER, IndexOf(bridge));
  request.Nest(IFLA_LINKINFO, [&] {
    request.PutText(IFLA_INFO_KIND, "veth");
    request.Nest(IFLA_INFO_DATA, [&] {
      request.Nest(VETH_INFO_PEER, [&] {
        request.Append(ifinfomsg{});
        request.PutText(IFLA_IFNAME, peer);
        request.Put(IFLA_NET_NS_FD, peer_namespace_fd);
      });
    });
  });
  return request.Send(socket_.get(), "add a veth pair");
}

absl::Status Netlink::JoinBridge(const std::string& name, const std::string& bridge) {
  NetlinkRequest request(RTM_NEWLINK, 0, ifinfomsg{.ifi_index = IndexOf(name)});
  request.Put(IFLA_MASTER, IndexOf(bridge));
  return request.Send(socket_.get(), absl::StrCat("add ", name, " to a bridge"));
}

absl::Status Netlink::BringUp(const std::string& name, uint32_t most_packet_bytes) {
  NetlinkRequest request(
      RTM_NEWLINK, 0,
      ifinfomsg{.ifi_index = IndexOf(name), .ifi_flags = IFF_UP, .ifi_change = IFF_UP});
  request.Put(IFLA_GSO_MAX_SIZE, most_packet_bytes);
  return request.Send(socket_.get(), absl::StrCat("bring up ", name));
}

absl::Status Netlink::AddAddress(const std::string& name, in_addr address, int prefix_bits) {
  NetlinkRequest request(RTM_NEWADDR, kCreate,
                         ifaddrmsg{.ifa_family = AF_INET,
                                   .ifa_prefixlen = static_cast<uint8_t>(prefix_bits),
                                   .ifa_index = static_cast<uint32_t>(IndexOf(name))});
  request.Put(IFA_LOCAL, address);
  return request.Send(socket_.get(), "add an address");
}

absl::Status Netlink::Shape(const std::string& name, const Shaping& shaping) {
  NetlinkRequest request(RTM_NEWQDISC, kCreate,
                         tcmsg{.tcm_ifindex = IndexOf(name), .tcm_parent = TC_H_ROOT});
  request.PutText(TCA_KIND, "tbf");
  request.Nest(TCA_OPTIONS, [&] {
    tc_tbf_qopt options{.limit = shaping.queue_bytes};
    options.rate.linklayer = TC_LINKLAYER_ETHERNET;
    options.rate.rate =
        std::min<int64_t>(shaping.bytes_per_second, std::numeric_limits<uint32_t>::max());
    request.Put(TCA_TBF_PARMS, options);
    request.Put(TCA_TBF_RATE64, shaping.bytes_per_second);
    request.Put(TCA_TBF_BURST, shaping.burst_bytes);
  });
  return request.Send(socket_.get(), "add a tbf queue");
}

}  // namespace gradsync
