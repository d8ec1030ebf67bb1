import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.cloud.NoCredentials;
import com.google.cloud.ReadChannel;
import com.google.cloud.storage.Blob;
import com.google.cloud.storage.BlobId;
import com.google.cloud.storage.BlobInfo;
import com.google.cloud.storage.Storage;
import com.google.cloud.storage.StorageBatch;
import com.google.cloud.storage.StorageBatchResult;
import com.google.cloud.storage.StorageOptions;
import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;

/** Google's Java SDK, driven by the calls that ../driver.py describes. With an argument, it uses gRPC. */
public class Client {
    private static final String BUCKET = "data";

    private final boolean usesGrpc;
    private final Storage storage;

    private Client(boolean usesGrpc) {
        StorageOptions.Builder options =
                usesGrpc ? StorageOptions.grpc().setCredentials(NoCredentials.getInstance()) : StorageOptions.newBuilder();
        this.usesGrpc = usesGrpc;
        this.storage = options.setHost(System.getenv("STORAGE_EMULATOR_HOST")).build().getService();
    }

    private static BlobId id(String name) {
        return BlobId.of(BUCKET, name);
    }

    private void download(String prefix, Path directory) {
        for (Blob blob : storage.list(BUCKET, Storage.BlobListOption.prefix(prefix)).iterateAll()) {
            blob.downloadTo(directory.resolve(blob.getName().substring(prefix.length())));
        }
    }

    private void read(String name, long start, long end, Path file) throws IOException {
        try (ReadChannel reader = storage.reader(id(name))) {
            reader.seek(start);
            Files.write(file, Channels.newInputStream(reader.limit(end)).readAllBytes());
        }
    }

    private boolean deleteInBatch(String name) {
        StorageBatch batch = storage.batch();
        StorageBatchResult<Boolean> deleted = batch.delete(id(name));
        batch.submit();
        return deleted.get();
    }

    private void delete(String name) throws IOException {
        if (!(usesGrpc ? storage.delete(id(name)) : deleteInBatch(name))) {
            throw new IOException(name + " was not there to delete");
        }
    }

    private void perform(String[] call) throws IOException {
        switch (call[0]) {
            case "download" -> download(call[1], Path.of(call[2]));
            case "read" -> read(call[1], Long.parseLong(call[2]), Long.parseLong(call[3]), Path.of(call[4]));
            case "upload" -> storage.createFrom(BlobInfo.newBuilder(id(call[2])).build(), Path.of(call[1]));
            case "copy" -> storage.copy(Storage.CopyRequest.of(id(call[1]), id(call[2]))).getResult();
            case "delete" -> delete(call[1]);
            default -> throw new IllegalArgumentException("there is no call " + call[0]);
        }
    }

    public static void main(String[] arguments) throws IOException {
        Client client = new Client(arguments.length > 0);
        Gson gson = new Gson();
        BufferedReader calls = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = calls.readLine()) != null; ) {
            try {
                client.perform(gson.fromJson(line, String[].class));
                System.out.println("{}");
            } catch (IOException | RuntimeException error) {
                System.out.println(gson.toJson(Map.of("error", error.toString())));
            }
        }
    }
}
