#include "transport/launch/direct_line.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "transport/launch/launcher.hpp"

namespace tutti {
namespace {

Endpoint supervisor_endpoint(const std::string& token) { return local_rendezvous(token + "/supervisor").endpoint; }

// A message of one byte that carries two descriptors.
struct OutputsMessage {
  static constexpr int outputs[] = {STDOUT_FILENO, STDERR_FILENO};

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof outputs)] = {};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

}  // namespace

DirectLines::DirectLines(const std::string& token) : listener_(listen_on(supervisor_endpoint(token))) {}

void DirectLines::answer() {
  while (Descriptor line = accept_from(listener_)) {
    OutputsMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    rights->cmsg_len = CMSG_LEN(sizeof OutputsMessage::outputs);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), OutputsMessage::outputs, sizeof OutputsMessage::outputs);
    if (::sendmsg(line.get(), &message.header, MSG_NOSIGNAL) == 1) lines_.push_back(std::move(line));
  }
}

void DirectLines::signal(int number) const {
  for (const Descriptor& line : lines_) {
    pollfd hung_up{line.get(), POLLIN, 0};
    ucred rank{};
    socklen_t length = sizeof rank;
    if (::poll(&hung_up, 1, 0) != 0 || ::getsockopt(line.get(), SOL_SOCKET, SO_PEERCRED, &rank, &length) != 0) continue;
    if (rank.pid > 0) ::kill(rank.pid, number);
  }
}

void open_direct_line(const std::string& token) {
  static const Descriptor line = try_to_connect(supervisor_endpoint(token));  // Open for as long as this process runs.
  pollfd answered{line.get(), POLLIN, 0};
  OutputsMessage message;
  if (!line || ::poll(&answered, 1, 10'000) != 1 || ::recvmsg(line.get(), &message.header, 0) != 1) return;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  int received[2] = {};
  if (rights == nullptr || rights->cmsg_len != CMSG_LEN(sizeof received)) return;
  std::memcpy(received, CMSG_DATA(rights), sizeof received);
  for (int i = 0; i < 2; ++i) {
    // mpiexec takes the end of a rank's output for the end of the rank, so the old descriptor stays open.
    [[maybe_unused]] const int kept = ::dup(OutputsMessage::outputs[i]);
    ::dup2(Descriptor(received[i]).get(), OutputsMessage::outputs[i]);
  }
}

}  // namespace tutti
