// NDNts takes its Bloom filter from outside the registry. This one says yes to every topic, which
// is a false positive that PSync allows.
export class BloomFilter {
  static async create(parameters) {
    return Object.assign(new BloomFilter(), parameters);
  }

  insert() {}

  clear() {}

  contains() {
    return true;
  }

  encode() {
    const bits = -this.projectedElementCount * Math.log(this.falsePositiveProbability) / Math.LN2 ** 2;
    return new Uint8Array(Math.ceil(bits / 8)).fill(0xff);
  }
}
