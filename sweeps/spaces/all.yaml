include: [masking, reweighting, decoding]
