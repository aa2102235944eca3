<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x1" complete_cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x1" nodeset="0xc0000000,0x0" complete_nodeset="0xc0000000,0x0">
  <info name="Description" value="The stand-ins' card behind a switch, on a NUMA node and a processor that no real machine has"/>
  <object type="Package" cpuset="0x1" complete_cpuset="0x1" nodeset="0x40000000,0x0" complete_nodeset="0x40000000,0x0">
   <object type="NUMANode" os_index="62" cpuset="0x1" complete_cpuset="0x1" nodeset="0x40000000,0x0" complete_nodeset="0x40000000,0x0" local_memory="1073741824"/>
   <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x40000000,0x0" complete_nodeset="0x40000000,0x0"/>
  </object>
  <object type="Package" cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x80000000,0x0" complete_nodeset="0x80000000,0x0">
   <object type="NUMANode" os_index="63" cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x80000000,0x0" complete_nodeset="0x80000000,0x0" local_memory="1073741824"/>
   <object type="PU" os_index="1023" cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" complete_cpuset="0x80000000,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,,0x0" nodeset="0x80000000,0x0" complete_nodeset="0x80000000,0x0"/>
   <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[dd-e0]">
    <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[de-e0]" pci_busid="0000:dd:01.0" pci_type="0604 [0000:0000] [0000:0000] 00">
     <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[df-e0]" pci_busid="0000:de:00.0" pci_type="0604 [0000:0000] [0000:0000] 00">
      <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[e0-e0]" pci_busid="0000:df:00.0" pci_type="0604 [0000:0000] [0000:0000] 00">
       <object type="PCIDev" pci_busid="0000:e0:00.0" pci_type="0302 [10de:0000] [10de:0000] 00"/>
      </object>
     </object>
    </object>
   </object>
  </object>
 </object>
</topology>
