#include "bench/measure/slot.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "bench/measure/report.h"
#include "device/cuda.h"
#include "machine/pcie.h"

/* Headers and acknowledgements leave a sound link about 80% of its raw rate, with large copies. */
static const double sound_share = 0.5;
enum { LARGE_COPY_BYTES = 16 << 20, MOST_QUEUED = 256 };

static zf_pcie read_under_load(const zf_copies *copies, zf_pci_address address, double rate) {
    zf_device *device = copies->rig->device;
    double times =
        fmin(1 + copies->rig->request.seconds * rate / (double)copies->bytes, MOST_QUEUED);
    for (int i = 0; i < (int)times; i++)
        device->upload(device, ZF_UPLOAD_STREAM, copies->arrived, copies->sent, copies->bytes);
    zf_pcie pcie = zf_pcie_read(copies->rig->topology, address);
    device->drain(device, ZF_UPLOAD_STREAM);
    return pcie;
}

static json_t *describe_link(zf_pcie_link link) {
    return json_pack("{so? so?}", "generation",
                     link.generation ? json_integer(link.generation) : NULL, "lanes",
                     link.lanes ? json_integer(link.lanes) : NULL);
}

static zf_shown show_link(zf_pcie_link link) {
    zf_shown shown = {"unknown"};
    if (link.generation && link.lanes)
        snprintf(shown.text, sizeof shown.text, "PCIe %d.0 x%d", link.generation, link.lanes);
    return shown;
}

static bool is_slower(zf_pcie_link link, zf_pcie_link other) {
    double rate = zf_pcie_bytes_per_second(link);
    return rate > 0 && rate < zf_pcie_bytes_per_second(other);
}

static void warn_of_link(json_t *document, const zf_pcie *pcie, zf_pci_address card) {
    zf_shown now = show_link(pcie->now), most = show_link(pcie->card);
    if (!is_slower(pcie->now, pcie->card))
        return;
    if (strcmp(pcie->slowest.text, card.text) != 0)
        zf_warn(document,
                "the link is degraded: the card can do %s, but hangs on a bridge (%s) that "
                "has %s; move it to a slot with lanes from the processor",
                most.text, pcie->slowest.text, now.text);
    else if (zf_pcie_bytes_per_second(pcie->slot) > 0 && !is_slower(pcie->now, pcie->slot))
        zf_warn(document,
                "the link is degraded: the card can do %s, but its slot only %s; move it "
                "to a faster slot",
                most.text, now.text);
    else
        zf_warn(document,
                "the link is degraded: the card can do %s, but runs at %s under load; check "
                "its seating, any riser, and how the firmware shares out the lanes",
                most.text, now.text);
}

/* A virtual machine may report a link that the copies have just outrun. */
static void judge_link(json_t *document, const zf_pcie *pcie, zf_pci_address card, double rate) {
    double raw = zf_pcie_bytes_per_second(pcie->now);
    if (raw > 0 && rate > raw) {
        zf_warn(document,
                "copies ran faster than the reported %s allows, so that is not the real link",
                show_link(pcie->now).text);
        return;
    }
    warn_of_link(document, pcie, card);
    if (rate > 0 && rate < sound_share * raw)
        zf_warn(document,
                "copies reach only %.0f%% of the %.1f GB/s of %s; look for other users of "
                "the link, an IOMMU, or slow host memory",
                100 * rate / raw, raw / 1e9, show_link(pcie->now).text);
}

void zf_inspect_slot(const zf_copies *copies, json_t *document) {
    zf_cuda_seat seat = zf_cuda_seat_of(copies->rig->device);
    zf_pci_address card;
    snprintf(card.text, sizeof card.text, "%s", seat.pci_address);
    double rate = zf_number_at(document, "link_bytes_per_second");
    zf_pcie pcie = read_under_load(copies, card, rate);
    json_object_set_new(document, "pcie",
                        json_pack("{ss so? so so so}", "address", card.text, "numa_node",
                                  seat.node == ZF_ANY_NODE ? NULL : json_integer(seat.node), "link",
                                  describe_link(pcie.now), "slot", describe_link(pcie.slot), "card",
                                  describe_link(pcie.card)));
    judge_link(document, &pcie, card, copies->bytes >= LARGE_COPY_BYTES ? rate : 0);
    if (seat.node != ZF_ANY_NODE && !zf_topology_runs_on(copies->rig->topology, seat.node))
        zf_warn(document,
                "the card is on NUMA node %d, which is remote from every core that this "
                "process may use; run under `numactl --cpunodebind=%d`, or ask Slurm for "
                "--gres-flags=enforce-binding",
                seat.node, seat.node);
}

static zf_shown show_described(const json_t *pcie, const char *key) {
    const json_t *link = json_object_get(pcie, key);
    return show_link(
        (zf_pcie_link){(int)zf_number_at(link, "generation"), (int)zf_number_at(link, "lanes")});
}

void zf_print_slot(FILE *stream, const json_t *document) {
    const json_t *pcie = json_object_get(document, "pcie");
    if (!json_is_object(pcie))
        return;
    fprintf(stream, "At %s", zf_text_at(pcie, "address"));
    if (json_is_number(json_object_get(pcie, "numa_node")))
        fprintf(stream, " on NUMA node %.0f", zf_number_at(pcie, "numa_node"));
    fprintf(stream, "; its link under load is %s, and the card's maximum is %s\n",
            show_described(pcie, "link").text, show_described(pcie, "card").text);
}
