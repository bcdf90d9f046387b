// How app.js reaches the cluster with the library, under its default settings.
const { Producer, PushConsumer } = require('holdmq');

exports.producer = ({ namesrv, topic }) => {
  const producer = new Producer({ namesrv });
  return {
    /** Does not wait: sends keep their order anyway. */
    send(drafts) {
      for (const { message, confirm, fail } of drafts) {
        producer.send({ topic, ...message }).then(({ broker }) => confirm(broker), fail);
      }
      return true;
    },
    close: () => producer.close(),
  };
};

exports.consume = async ({ namesrv, topic, group }, handler) => {
  const consumer = new PushConsumer({ namesrv, group }).subscribe(topic);
  await consumer.start(handler);
  return () => consumer.close();
};
