// The instructions of sm_90 that C++ cannot spell.
#pragma once
#include "ampere.cuh"

INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Counts the bytes that other blocks of the cluster send to this one. In each round one thread
// says how many to expect, before or after they start to come, and every thread may wait.
struct Mailbox {
  u64 state;

  INLINE void open() {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(
                     shared_address(this))
                 : "memory");
  }
  INLINE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  INLINE void await(int round) {
    unsigned complete;
    do {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(complete)
          : "r"(shared_address(this)), "r"(round & 1)
          : "memory");
    } while (!complete);
  }
};

// The address in block `peer` of what this block has at `place`.
INLINE unsigned peer_address(int peer, const void* place) {
  unsigned there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(shared_address(place)), "r"(peer));
  return there;
}

// Stores 16 bytes in block `peer`, where this block has `place`, and tells its `mailbox`.
INLINE void send(int peer, void* place, uint4 data, Mailbox* mailbox) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(peer_address(peer, place)),
      "r"(data.x), "r"(data.y), "r"(data.z), "r"(data.w), "r"(peer_address(peer, mailbox))
      : "memory");
}

// The same for a multiple of 16 bytes that this block has at `place`, as a bulk copy (TMA). Those
// who wrote them must have called `fence_for_copies`, and then passed a barrier.
INLINE void send_copy(int peer, const void* place, int bytes, Mailbox* mailbox) {
  asm volatile(
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes "
      "[%0], [%1], %2, [%3];" ::"r"(peer_address(peer, place)),
      "r"(shared_address(place)), "r"(bytes), "r"(peer_address(peer, mailbox))
      : "memory");
}
INLINE void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
