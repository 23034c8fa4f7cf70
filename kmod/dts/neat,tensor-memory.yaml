# SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)
%YAML 1.2
---
$id: http://devicetree.org/schemas/neat,tensor-memory.yaml#
$schema: http://devicetree.org/meta-schemas/core.yaml#

title: Memory that the CPU and a board's accelerators share

# The project has no mail address, and the meta-schema takes nothing else here.
maintainers: []

description:
  Declares the segments and engines that exist as soon as neat.ko has loaded. A
  tree has one such node. Each region is a child of /reserved-memory that lies
  within /memory, is made of whole pages, and has neither 'compatible' nor
  'reusable'. With 'no-map', its segments are uncached.

properties:
  compatible:
    const: neat,tensor-memory

  memory-region:
    description:
      Regions for segments that are made at run time, in the order in which
      they are tried. What the segment nodes leave of their regions serves too.
    minItems: 1
    maxItems: 32

patternProperties:
  '^segment-[0-9]+$':
    type: object
    description: A named, persistent part of a region.
    additionalProperties: false

    properties:
      label:
        $ref: '#/$defs/name'

      memory-region:
        maxItems: 1

      neat,size:
        $ref: /schemas/types.yaml#/definitions/uint32
        description:
          In bytes, rounded up to whole pages. The default is all that the
          segments with a size leave of the region.
        minimum: 1

      neat,cpu-access:
        $ref: /schemas/types.yaml#/definitions/string
        description:
          Whether the CPU may touch the buffers at any time, only inside a
          mapping, or never.
        enum: [direct, explicit, none]
        default: direct

      neat,engines:
        $ref: /schemas/types.yaml#/definitions/string-array
        description:
          The engines that may reach the segment; with ':ro', only to read. One
          that is bound later maps the segment then.
        minItems: 1
        maxItems: 8
        items:
          pattern: '^[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}(:ro)?$'

      neat,uncached:
        type: boolean
        description: The CPU's mappings are write-combined.

    required:
      - label
      - memory-region

  '^engine-[0-9]+$':
    type: object
    description: Names a device whose driver does not register it as an engine.
    additionalProperties: false

    properties:
      label:
        $ref: '#/$defs/name'

      neat,device:
        $ref: /schemas/types.yaml#/definitions/phandle
        description:
          A platform or PCI device, which is the engine while it has a driver.
          Without this, the engine is logic that has no node and no IOMMU.

      neat,dma-bits:
        description:
          The width of the engine's addresses. The default is the device's DMA
          mask, or 32 without a device.
        items:
          - minimum: 24
            maximum: 64

      dma-coherent:
        description: The engine snoops the CPU's caches, whatever its device's node says.

    required:
      - label

$defs:
  name:
    pattern: '^[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}$'

required:
  - compatible

additionalProperties: false

examples:
  - |
    tensor-memory {
        compatible = "neat,tensor-memory";

        segment-0 {
            label = "mla_input";
            memory-region = <&tensors>;
            neat,cpu-access = "explicit";
            neat,engines = "preproc", "mla:ro";
        };

        engine-0 {
            label = "mla";
            neat,device = <&accelerator>;
            neat,dma-bits = <32>;
        };
    };
